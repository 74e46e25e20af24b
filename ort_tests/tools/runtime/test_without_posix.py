"""The commands in a Python that lacks what Windows lacks. This is a simulation: the system underneath is Linux."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import onnx
import pytest

import ortpatch
from ortpatch.runtime import loopback, peers, process
from ortpatch.runtime.child import wire

SITE = """
import os, signal, subprocess, sys
sys.modules.update(fcntl=None, resource=None, termios=None)
for name in "fork killpg setpgrp waitid sched_getaffinity getuid".split():
    delattr(os, name)
for name in "alarm SIGALRM SIGCONT SIGHUP SIGSTOP".split():
    delattr(signal, name)

class Popen(subprocess.Popen):
    def __init__(self, *words, **settings):
        assert not settings.keys() & {"pass_fds", "preexec_fn"}
        super().__init__(*words, **settings)

subprocess.Popen = Popen
"""
MODEL = """<ir_version: 8, opset_import: ["": 17]>
silu (float[2, 3] x) => (float[2, 3] y) { s = Sigmoid(x)  y = Mul(x, s) }"""


@pytest.fixture
def python(tmp_path):
    """Runs a Python, which is simulated as are its children."""
    (tmp_path / "sitecustomize.py").write_text(SITE)
    (tmp_path / "ortpatch").symlink_to(Path(ortpatch.__file__).parent)
    onnx.save(onnx.parser.parse_model(MODEL), tmp_path / "model.onnx")

    def run(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path)}
        return subprocess.run([sys.executable, *words], cwd=tmp_path, env=environment, capture_output=True, text=True)

    return run


@pytest.mark.parametrize("words", ["audit", "compare", "inspect", "plugin list"])
def test_the_model_tools_run(python, words):
    stock = ["--python", peers.stock("1.21.0")] if words.startswith(("audit", "compare")) else []
    done = python("-m", "ortpatch", *words.split(), "model.onnx", *stock)
    assert done.returncode == 0, done.stderr
    assert done.stdout


def test_build_says_to_use_wsl(python):
    imports = "import sys, ortpatch.cli, ortpatch.build_command"
    done = python("-c", f"{imports}; sys.platform = 'win32'; sys.exit(ortpatch.cli.main(['build']))")
    assert (done.returncode, done.stderr.count("\n")) == (3, 1)
    assert "WSL" in done.stderr


def test_a_lock_waits_for_its_holder(python):
    code = """
import pathlib, sys, types
from ortpatch import locks
refusals = [PermissionError, PermissionError]
def locking(*_):
    if refusals:
        raise refusals.pop()
sys.modules["msvcrt"] = types.SimpleNamespace(locking=locking, LK_NBLCK=2)
with locks.locked(pathlib.Path("lock")):
    print(refusals)
"""
    done = python("-c", code)
    assert (done.stdout, done.stderr) == ("[]\n", "waiting for another build, which holds lock\n")


def test_a_child_that_never_calls_back_is_a_crash(monkeypatch):
    monkeypatch.setattr(process, "_POSIX", False)
    child = process.Child([sys.executable, "-c", "raise SystemExit('no numpy')"], "onnxruntime", {})
    with pytest.raises(process.Failure, match="crash: exit status 1: no numpy"):
        child.call("info", 10)


def test_only_the_child_may_call_back():
    listener = loopback.Listener()
    port, token = listener.variables[wire.CALL_BACK].split()
    address = ("127.0.0.1", int(port))
    with (
        socket.create_connection(address) as stranger,
        socket.create_connection(address) as child,
        subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as running,
    ):
        stranger.sendall(b"x" * len(token))
        child.sendall(token.encode())
        with listener.accept(running) as channel:
            assert channel.getpeername() == child.getsockname()
    listener.close()
