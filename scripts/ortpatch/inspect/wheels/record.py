"""Checks or writes the records by which `ortpatch inspect` judges ort-1.21, ort-1.32 and ortpatch.

Exit status: 0 they are current or were written, 1 one is out of date, 2 bad arguments, 3 a wheel cannot be had.
"""

import argparse
import json
import lzma
import sys
from pathlib import Path

from ortpatch.errors import OrtpatchError
from ortpatch.files import write_atomically
from ortpatch.inspect.wheels.probing import describe
from ortpatch.inspect.wheels.wheel import OURS, read_description, stored
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.progress import say
from ortpatch.runtime import peers

RELEASES = {"ort-1.21": "1.21.0", "ort-1.32": "1.32.0"}


def _is_current(name: str, python: Path, *, write: bool) -> bool:
    path, described = stored(name), describe(python)
    old = read_description(path) if path.exists() else {}
    if not (changed := [key for key, value in described.items() if old.get(key) != value]):
        return True
    if write:
        write_atomically(path, lzma.compress(json.dumps(described, sort_keys=True).encode()))
        say(f"wrote {path}")
    else:
        print(f"{path.name} is out of date in its {', '.join(changed)}: run ci/targets --write")
    return write


@signals_as_interrupt()
def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/targets", description=__doc__)
    parser.add_argument("--python", type=Path, metavar="EXE", help="has our wheel (default: the one in dist/)")
    parser.add_argument("--write", action="store_true", help="write the records instead of checking them")
    arguments = parser.parse_args()
    try:
        pythons = {name: peers.stock(release) for name, release in RELEASES.items()}
        pythons[OURS] = arguments.python or peers.ours()
        current = [_is_current(name, python, write=arguments.write) for name, python in pythons.items()]
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status
    return int(not all(current))


if __name__ == "__main__":
    sys.exit(main())
