"""An interpreter whose runtime has its memory damaged by one model, and dies of it at the next."""

from pathlib import Path

DAMAGES = "damages_memory"  # A model does so if it has this word in it.

_WRAPPER = f"""\
import os, sys
import onnxruntime

with open(__file__ + ".pid", "w") as file:
    file.write(str(os.getpid()))

real, damaged = onnxruntime.InferenceSession, []

def session(model, *arguments, **keywords):
    if damaged:
        os.abort()
    if b"{DAMAGES}" in model:
        damaged.append(model)
    return real(model, *arguments, **keywords)

onnxruntime.InferenceSession = session
code = sys.argv[2]
sys.argv[:] = ["-c", *sys.argv[3:]]
exec(code)
"""


def dying_python(python: str | Path, folder: Path) -> list[str | Path]:
    """A command for a Runner. The child leaves its process id in dying.py.pid."""
    (folder / "dying.py").write_text(_WRAPPER)
    return [python, folder / "dying.py"]
