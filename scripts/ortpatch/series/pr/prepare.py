"""The steps of `series pr`, in order."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ortpatch.errors import InputError
from ortpatch.files import write_atomically
from ortpatch.git import Git
from ortpatch.patches.patchset import Patch, with_requirements
from ortpatch.series import prove
from ortpatch.series.checkout import BASE, checkout
from ortpatch.series.pr import conventions, text
from ortpatch.series.pr.branch import make_branch
from ortpatch.series.pr.change import Change, Check
from ortpatch.series.pr.compiles import check_compiles
from ortpatch.series.pr.outline import outline_of, size
from ortpatch.series.pr.style import check_format
from ortpatch.series.trees import scratch_repository
from ortpatch.series.wheels import Wheels


@dataclass(frozen=True)
class Request:
    tree: str
    branch: str
    patches: list[str]
    text: str
    checks: list[Check]
    files: int | None = None
    notes: list[str] = field(default_factory=list)


def _check_proof(patch: Patch, evidence: text.Evidence, figures: str | None) -> Check:
    proof = prove.judge(patch, evidence.before, evidence.after, f"on {evidence.before.version}")
    problems = [proof.reason, *proof.problems] if proof.verdict == "not proved" else []
    by_benchmark = any(value.startswith("benchmark") for value in patch.values("Proof"))
    if proof.verdict == "passes" and by_benchmark and not figures:
        problems.append("the benchmark proves this patch; run 'ortpatch bench' and pass its JSON with --benchmark")
    caveat = text.processor_caveat(patch)
    return Check("proof", proof.reason, problems, [caveat] if caveat else [])


def prepare(
    series: Sequence[Patch],
    patch: Patch,
    wheels: Wheels,
    tree: Path,
    output: Path,
    figures: str | None,
    *,
    upstream_paths: bool = False,
) -> Request:
    if patch.dependency or patch.status.startswith("Inappropriate"):
        raise InputError(f"{patch.name} is not meant for ONNX Runtime's own repository ({patch.status})")
    root, cache_dir = wheels.project.root, wheels.pinned.cache_dir
    prove.require_tests(root, [patch])
    if not tree.exists():
        checkout([p for p in series if not p.dependency], tree, None, wheels.pinned)
    git = Git(tree.resolve())
    if not (tree / ".git").exists() or not (base := git.resolve(BASE)):
        raise InputError(f"{tree} is not a git tree with the tag '{BASE}'; 'ortpatch series checkout' makes one")

    patches = [p for p in with_requirements(series, [patch]) if not p.dependency]
    name = patch.name.removesuffix(".patch")
    branch = f"pr/{name}"
    head = make_branch(git, base, patches, branch)
    notes = []
    if upstream_paths:
        # A branch of its own, since only the other one can be compiled and checked here.
        notes.append(f"the checks are of {branch}, which has the include paths of the base release")
        branch = f"pr-upstream/{name}"
        make_branch(git, base, patches, branch, upstream_paths=True)
    after = wheels.on_ours([patch])
    evidence = text.Evidence(wheels.on_base([patch]), after, wheels.on_release("latest", [patch]))
    with scratch_repository() as scratch:
        scratch.borrow_from(git)
        scratch("checkout", "-q", "--detach", head)
        change = Change(scratch, base, head)
        gtests = conventions.gtests_by_program(Change(scratch, git("rev-parse", f"{head}^"), head))
        outline = outline_of(change, upstream_paths=upstream_paths)
        checks = [
            _check_proof(patch, evidence, figures),
            check_format(change, cache_dir),
            check_compiles(change, cache_dir),
            conventions.check_docs(change),
            conventions.check_gtests(change),
        ]
    if not upstream_paths:
        notes += [f"upstream has moved {header}; --upstream-paths writes its new path" for header in outline.moved]
    write_atomically(output, text.compose(root, patches, evidence, gtests, figures, outline))
    return Request(str(tree), branch, [p.name for p in patches], str(output), checks, outline.files, notes)


def describe(request: Request) -> str:
    lines = [f"branch  {request.branch}, in {request.tree}", f"text    {request.text}"]
    if request.files is not None:
        lines.append(f"size    {size(request.files)}")
    lines += [f"note    {note}" for note in request.notes]
    for check in request.checks:
        lines.append(f"{'FAILED' if check.problems else 'ok':<6}  {check.name}: {check.summary}")
        lines += [f"    {line}" for line in [*check.problems, *(f"not checked: {note}" for note in check.notes)]]
    return "\n".join(lines)
