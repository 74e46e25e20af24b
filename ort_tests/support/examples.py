"""Running the shell examples of the docs as they stand."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import ortpatch
from ortpatch.files import project_root, read_text
from ortpatch.runtime import peers


def example(page: str, word: str) -> list[str]:
    """The lines of the page's one example that replaces subgraphs and has this word."""
    blocks = re.findall(r"```sh\n([^`]*ortpatch plugin replace[^`]*)```", read_text(project_root() / page))
    (block,) = (block for block in blocks if word in block)
    return str(block).splitlines()


def run_example(lines: list[str], folder: Path) -> str:
    """What they print. The newest stock wheel stands in for the one that a user has installed beside ortpatch."""
    python, stock = shlex.quote(sys.executable), shlex.quote(str(peers.stock(peers.LATEST)))
    functions = f"""
        python() {{ command {python} "$@"; }}
        ortpatch() {{ if [ "$1" = compare ]; then set -- "$@" --python {stock}; fi; python -m ortpatch "$@"; }}
    """
    (folder / "path").mkdir()
    (folder / "path/ortpatch").symlink_to(Path(ortpatch.__file__).parent)
    environment = {**os.environ, "PYTHONPATH": str(folder / "path")}
    command = ["bash", "-ec", "\n".join([functions, *lines])]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
