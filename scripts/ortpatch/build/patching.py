"""Applying patches to trees in the store."""

import contextlib
import re
from collections.abc import Sequence

from ortpatch.build.pins import Pin
from ortpatch.build.store import GitFailed, Store
from ortpatch.errors import BuildError
from ortpatch.patches.patchset import Patch

_APPLY = ("apply", "--cached", "--whitespace=nowarn")


def _diff(editor: Store, patch: Patch) -> bytes:
    return patch.diff(lambda name: editor.read(f":0:{name}"))


def _explain(patch: Patch, message: str) -> str:
    """Git names a hunk by the line where it starts."""
    reasons = []
    for path, line in re.findall(r"error: patch failed: (.*):(\d+)", message):
        lines = [text for file in patch.files if path in (file.path, file.old_path) for text in file.lines]
        hunks = [text.decode(errors="replace").rstrip() for text in lines if text.startswith(b"@@ -")]
        reasons += [f"{path}: hunk {n} ({hunk})" for n, hunk in enumerate(hunks, 1) if re.match(rf"@@ -{line}\b", hunk)]
    others = re.findall(r"error: (?!patch failed|.*patch does not apply)(.*)", message)
    reasons += [reason.replace("in index", "in the source") for reason in others]
    return "\n  ".join([f"the patch {patch.name} does not apply:", *(reasons or [message])])


def applied(store: Store, tree: str, patches: Sequence[Patch]) -> str:
    if not patches:
        return tree
    with store.editing(tree) as editor:
        for patch in patches:
            try:
                editor.git(*_APPLY, stdin=_diff(editor, patch))
            except GitFailed as error:
                raise BuildError(_explain(patch, str(error))) from None
        return editor.git("write-tree")


def peeled(store: Store, tree: str, patches: Sequence[Patch]) -> str:
    """The tree without those of the patches that it already has, as one from `ortpatch series checkout` does."""
    with store.editing(tree) as editor:
        for patch in reversed(patches):
            with contextlib.suppress(GitFailed):
                editor.git(*_APPLY, "--reverse", stdin=_diff(editor, patch))
        return editor.git("write-tree")


def with_ort_patch(store: Store, tree: str, ort: str, pin: Pin) -> str:
    """A dependency's tree, with the patch that the ORT tree `ort` has for it."""
    diff = store.read(f"{ort}:{pin.ort_patch}") if pin.ort_patch else None
    if diff is None:
        return tree
    with store.editing(tree) as editor:
        try:
            # ORT applies these with `patch --ignore-whitespace`, which also lets two lines of context differ.
            editor.git(*_APPLY, "--ignore-whitespace", "-C1", stdin=diff)
        except GitFailed as error:
            raise BuildError(f"ORT's {pin.ort_patch} does not apply to {pin.file}: {error}") from None
        return editor.git("write-tree")
