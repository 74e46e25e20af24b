"""Build the patched ONNX Runtime wheel (`python build.py`) and test it (`python build.py test`)."""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parent / "scripts"))

from ortpatch.cli import main

if __name__ == "__main__":
    sys.exit(main(["build", *sys.argv[1:]]))
