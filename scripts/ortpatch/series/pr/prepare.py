"""The steps of `series pr`, in order."""

from collections.abc import Sequence
from dataclasses import dataclass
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


def _check_proof(patch: Patch, evidence: text.Evidence, figures: str | None) -> Check:
    proof = prove.judge(patch, evidence.before, evidence.after, f"on {evidence.before.version}")
    problems = [proof.reason, *proof.problems] if proof.verdict == "not proved" else []
    by_benchmark = any(value.startswith("benchmark") for value in patch.values("Proof"))
    if proof.verdict == "passes" and by_benchmark and not figures:
        problems.append("the benchmark proves this patch; run 'ortpatch bench' and pass its JSON with --benchmark")
    return Check("proof", proof.reason, problems)


def prepare(
    series: Sequence[Patch], patch: Patch, wheels: Wheels, tree: Path, output: Path, figures: str | None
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
    branch = f"pr/{patch.name.removesuffix('.patch')}"
    head = make_branch(git, base, patches, branch)
    after = wheels.on_ours([patch])
    evidence = text.Evidence(wheels.on_base([patch]), after, wheels.on_release("latest", [patch]))
    with scratch_repository() as scratch:
        scratch.borrow_from(git)
        scratch("checkout", "-q", "--detach", head)
        change = Change(scratch, base, head)
        gtests = conventions.gtests(Change(scratch, git("rev-parse", f"{head}^"), head))
        checks = [
            _check_proof(patch, evidence, figures),
            check_format(change, cache_dir),
            check_compiles(change, cache_dir),
            conventions.check_docs(change),
            conventions.check_gtests(change),
        ]
    write_atomically(output, text.compose(root, patches, evidence, gtests, figures))
    return Request(str(tree), branch, [p.name for p in patches], str(output), checks)


def describe(request: Request) -> str:
    lines = [f"branch  {request.branch}, in {request.tree}", f"text    {request.text}"]
    for check in request.checks:
        lines.append(f"{'FAILED' if check.problems else 'ok':<6}  {check.name}: {check.summary}")
        lines += [f"    {line}" for line in [*check.problems, *(f"not checked: {note}" for note in check.notes)]]
    return "\n".join(lines)
