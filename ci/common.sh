# shellcheck shell=bash
# Sourced by every job: strict mode, the project's root as the working folder, and what the jobs share.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

PYTHON=${PYTHON:-$(command -v python || echo python3)}
# Docker starts no container whose files lie behind a link.
CACHE=$(realpath -m "${ORTPATCH_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/ortpatch}")

as_root() {
  if [ "$(id -u)" = 0 ]; then "$@"; else sudo -n "$@"; fi
}

# Prints the path of an interpreter that has the project's dependencies and those of ci/requirements.txt.
tools_python() {
  PYTHONPATH=scripts "$PYTHON" -c '
from pathlib import Path
from ortpatch.build import tools
from ortpatch.testing import suites
from ortpatch.files import default_cache_dir

linters = Path("ci/requirements.txt").read_text().split()
print(tools.venv(default_cache_dir().resolve(), "ci", [*suites.requirements(), *linters]))'
}

ortpatch() {
  local python
  python=$(tools_python)
  PYTHONPATH=scripts "$python" -m ortpatch "$@"
}
