"""What a branch holds, for the reader of its pull request."""

from dataclasses import dataclass

from ortpatch.series.pr import upstream
from ortpatch.series.pr.change import Change


@dataclass(frozen=True)
class Outline:
    files: int
    moved: list[str]  # The test headers that it includes and upstream has moved, by their old paths.
    unconfirmed: list[str]  # Its other test headers, which may have moved as well.
    upstream_paths: bool  # Whether the branch to send has the new paths of `moved`.


def outline_of(change: Change, *, upstream_paths: bool) -> Outline:
    headers = set()
    for file in change.files():
        for match in upstream.INCLUDE.finditer(change.lines(file).encode()):
            headers.add(upstream.moved_header(file, match[2].decode()) or match[2].decode())
    own = {file.removeprefix("onnxruntime/") for file in change.files("A")}
    of_tests = {header for header in headers - own if header.startswith("test/")}
    moved = of_tests & upstream.MOVED_HEADERS.keys()
    # As GitHub counts them: a deleted file is one, and so is a renamed file.
    files = change.git("diff-tree", "-r", "-M", "-z", "--name-only", change.base, change.head).count("\0")
    return Outline(files, sorted(moved), sorted(of_tests - moved), upstream_paths)


def size(files: int) -> str:
    relation = "over" if files > upstream.MOST_FILES else "within"
    return f"{files} file{'s' * (files != 1)}, {relation} upstream's guideline of at most {upstream.MOST_FILES}"
