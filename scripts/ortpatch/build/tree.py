"""All that a compile reads, as one git tree: ort/ and deps/ with their patches, and the CMake recipe/."""

import hashlib
import re
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ortpatch.build import archives, cache, downloads, patching, pins, sources
from ortpatch.build.options import Options
from ortpatch.build.pins import Pin
from ortpatch.build.store import Store
from ortpatch.errors import BuildError, InputError
from ortpatch.patches import patchset
from ortpatch.patches.patchset import Patch

RECIPE = Path(__file__).with_name("cmake")


@dataclass(frozen=True)
class Tree:
    id: str
    folder: Path  # where `check_out` puts it
    ort_version: str
    version: str  # the distribution's
    own_source: str | None  # the commit of the user's tree, with --source
    patches: tuple[Patch, ...]
    whole_series: bool
    dependencies: dict[str, tuple[Pin, ...]]
    official_wheel: Path

    @property
    def patch_digests(self) -> dict[str, str]:
        """Of the diffs alone: rewording a patch's message does not change the wheel."""
        return {patch.name: hashlib.sha256(patch.diff()).hexdigest() for patch in self.patches}

    @property
    def series_digest(self) -> str:
        return cache.digest(list(self.patch_digests.items()))

    @property
    def build_info(self) -> str:
        names = " ".join(patch.name.removesuffix(".patch") for patch in self.patches)
        selection = "all" if self.whole_series else names or "none"
        source = f", source={self.own_source[:12]}" if self.own_source else ""
        return (
            f"ORT Build Info: ortpatch={self.version}, series={self.series_digest}, patches={selection}{source}, "
            "build type=Release"
        )

    @property
    def added_files(self) -> list[str]:
        """The C++ files that the patches add."""
        files = (file for patch in self.patches for file in patch.files if file.path.endswith((".cc", ".cpp")))
        return [file.path for file in files if b"--- /dev/null" in file.lines]

    @property
    def added_tests(self) -> list[str]:
        return [path for path in self.added_files if path.startswith("onnxruntime/test/") and path.endswith(".cc")]

    def bundled_libraries(self, architecture: str) -> list[Path]:
        """The shared libraries of dependencies that came compiled."""
        return sorted(self.folder.glob(f"deps/*/usr/lib/{architecture}-linux-gnu/*.so.*"))

    def check_out(self) -> None:
        Store.open(self.folder.parent).check_out(self.id, self.folder)


def selection(options: Options) -> tuple[list[Patch], bool]:
    """The patches to apply, and whether they are the whole series."""
    series = patchset.load_series(options.patches_dir)
    known = pins.load().dependencies
    for patch in series:
        if patch.dependency and patch.dependency not in known:
            raise InputError(f"{patch.name}: there is no dependency '{patch.dependency}'; there are {', '.join(known)}")
    chosen = patchset.select(series, options.only, options.without)
    return chosen, len(chosen) == len(series)


def _patched_ort(store: Store, base: str, patches: Sequence[Patch], own: bool) -> str:
    try:
        return patching.applied(store, base, patches)
    except BuildError:
        if not own:
            raise
    return patching.applied(store, patching.peeled(store, base, patches), patches)


def _restore_datasets(editor: Store, official_wheel: Path) -> None:
    """Debian strips every *.onnx from the source, the wheel's example models too."""
    with zipfile.ZipFile(official_wheel) as wheel:
        for name in wheel.namelist():
            path = f"ort/onnxruntime/python/datasets/{PurePosixPath(name).name}"
            if re.fullmatch(r"onnxruntime/datasets/\w+\.onnx", name) and not editor.resolve(f":0:{path}"):
                blob = editor.git("hash-object", "-w", "--stdin", stdin=wheel.read(name))
                editor.git("update-index", "--add", "--cacheinfo", archives.FILE, blob, path)


def _ort_version(store: Store, ort: str) -> str:
    version = (store.read(f"{ort}:VERSION_NUMBER") or b"").decode("utf-8-sig", errors="replace").strip()
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise InputError(f"the source's VERSION_NUMBER holds {version!r}, not a version such as 1.21.0")
    return version


def compose(options: Options) -> Tree:
    """Apply the selected patches in the store. The caller holds the build lock."""
    pinned, cache_dir, mirror = pins.load(), options.cache_dir, options.mirror
    store = Store.open(cache_dir)
    patches, whole_series = selection(options)
    base = sources.stored(cache_dir, mirror, options.source).commit
    own = options.source is not None
    ort = _patched_ort(store, base, [patch for patch in patches if not patch.dependency], own)

    recipe = ((name, archives.FILE, content) for name, content in archives.read_folder(RECIPE).items())
    store.commit_files("refs/recipe", recipe, "The CMake recipe")
    parts = {"ort": ort, "recipe": "refs/recipe"}
    dependencies = {}
    for name, pin in pins.load().dependencies.items():
        dependencies[name] = sources.available(pin, cache_dir, mirror)
        part = patching.with_ort_patch(store, sources.unpacked(dependencies[name], cache_dir, mirror).commit, ort, pin)
        parts[f"deps/{name}"] = patching.applied(store, part, [patch for patch in patches if patch.dependency == name])

    official_wheel = downloads.download(pinned.official_wheel, cache_dir, mirror)
    with store.editing() as editor:
        for prefix, part in parts.items():
            editor.git("read-tree", "-i", f"--prefix={prefix}/", part)
        _restore_datasets(editor, official_wheel)
        tree_id = editor.git("write-tree")
    ort_version = _ort_version(store, ort)
    return Tree(
        id=tree_id,
        folder=cache_dir / "tree",
        ort_version=ort_version,
        version=f"{ort_version}+ortpatch.{pinned.series}",
        own_source=base if own else None,
        patches=tuple(patches),
        whole_series=whole_series,
        dependencies=dependencies,
        official_wheel=official_wheel,
    )
