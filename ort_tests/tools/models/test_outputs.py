"""What every command does about its outputs, and when it is told to end."""

import errno
import os
import resource
import signal
import stat
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import ortpatch as package
from ortpatch import files
from ortpatch.errors import InputError, WriteError
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.runtime import peers

ADD = "g (float[4] x) => (float[4] y) { y = Add(x, w) }"
WRITERS = [
    "audit --junit",
    "audit model.onnx --junit",
    "bench --output",
    "compare model.onnx --save-outputs",
    "inspect model.onnx --html",
    "plugin match model.onnx -o",
    "plugin replace model.onnx -o",
]
COMMAND = [sys.executable, "-m", "ortpatch"]
ENVIRONMENT = {**os.environ, "PYTHONPATH": str(Path(package.__file__).parent.parent)}


@pytest.fixture(autouse=True)
def model(in_a_scratch_folder, save):
    save(ADD, external=True, w=np.ones(4, np.float32))
    Path("config.yaml").write_text("")


@pytest.mark.parametrize("command", WRITERS)
@pytest.mark.parametrize("kind", ["pipe", "link", "dangling link"])
def test_only_a_regular_file_is_replaced(ortpatch, command, kind):
    path, kept = Path("out.json"), Path("kept")
    kept.write_text("mine")
    os.mkfifo(path) if kind == "pipe" else path.symlink_to(kept if kind == "link" else "absent")
    before = path.lstat()
    done = ortpatch(*command.split(), path)
    assert (done.status, f"cannot write out.json: it is a {kind.split()[-1]}" in done.err) == (2, True), done.err
    assert (os.path.samestat(path.lstat(), before), kept.read_text()) == (True, "mine")


@pytest.mark.parametrize("mode", [stat.S_IFCHR, stat.S_IFBLK])
def test_the_writer_itself_refuses_a_device(monkeypatch, mode):
    with monkeypatch.context() as patch, pytest.raises(InputError, match="it is a device"):
        patch.setattr(Path, "lstat", lambda _: os.stat_result((mode, *[0] * 9)))
        files.write_atomically(Path("pretended"), "text")
    assert not Path("pretended").exists()


@pytest.mark.parametrize("command", ["audit model.onnx --junit", "compare model.onnx --save-outputs"])
@pytest.mark.parametrize(
    ("output", "inputs"),
    [
        ("saved/0.json", "saved/0.json"),
        ("saved/0.json", "saved"),
        ("saved/0.json", "link.json"),
        ("saved/../x.npy", "x=x.npy"),
        ("weights.bin", "x.npy"),
    ],
)
def test_no_input_is_overwritten(ortpatch, command, output, inputs):
    Path("saved").mkdir()
    Path("saved/0.json").write_text('{"x": [1, 2, 3, 4]}')
    Path("link.json").symlink_to("saved/0.json")
    np.save("x.npy", np.ones(4, np.float32))
    before = Path(output).read_bytes()
    done = ortpatch(*command.split(), output, "--inputs", inputs)
    assert (done.status, "would overwrite the input" in done.err, Path(output).read_bytes()) == (2, True, before)


def test_a_log_may_be_behind_a_link_but_is_not_the_config(ortpatch):
    Path("log").symlink_to("real.log")
    assert ortpatch("plugin", "replace", "model.onnx", "--log-file", "log").status == 0
    assert (Path("log").is_symlink(), "Model saved" in Path("real.log").read_text()) == (True, True)
    assert "would overwrite" in ortpatch("plugin", "replace", "model.onnx", "--log-file", "config.yaml").err


@pytest.mark.parametrize(
    ("words", "name"),
    [
        ("inspect model.onnx --html page.html", "page.html"),
        ("plugin replace model.onnx -o out/new.onnx", "out/new.onnx"),
        ("plugin list model.onnx --log-file log", "log"),
    ],
)
def test_a_failed_write_names_the_users_path(words, name):
    done = subprocess.run(
        [*COMMAND, *words.split()],
        env=ENVIRONMENT | {"PYTHONDONTWRITEBYTECODE": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (32, 32)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stderr) == (3, f"error: cannot write {name}: {os.strerror(errno.EFBIG)}\n")
    assert not [*Path().rglob("*.part"), *Path().rglob("*.data")]


def test_a_failure_is_put_down_to_the_right_file():
    with (
        pytest.raises(WriteError, match=r"^cannot write out: Permission denied$"),
        files.replacing(Path("out")) as part,
    ):
        raise PermissionError(errno.EACCES, "Permission denied", str(part))
    with pytest.raises(FileNotFoundError, match="absent"), files.replacing(Path("out")):
        Path("absent").read_bytes()


def test_the_longest_name_can_be_written():
    files.write_atomically(path := Path("n" * 255), "text")
    assert path.read_text() == "text"


ENDLESS = """g (float[4] x) => (float[4] y) <int64 n = {1000000000000}, bool go = {1}> {
    y = Loop (n, go, x) <body = b (int64 i, bool c, float[4] a) => (bool d, float[4] r) { d = Identity(c) r = Neg(a) }>
}"""


@pytest.mark.parametrize(
    ("command", "number"), [("audit", signal.SIGTERM), ("compare", signal.SIGTERM), ("compare", signal.SIGHUP)]
)
def test_a_signal_leaves_no_child_and_no_file(save, tmp_path, command, number):
    save(ENDLESS)
    (scratch := tmp_path / "scratch").mkdir()
    wrapper, noted = tmp_path / "python", Path("child")
    wrapper.write_text(f'#!/bin/sh\necho $$ > child.new; mv child.new child\nexec {peers.stock("1.21.0")} "$@"\n')
    wrapper.chmod(0o755)
    with subprocess.Popen(
        [*COMMAND, command, "model.onnx", "--python", wrapper, "--timeout", "20"],
        env=ENVIRONMENT | {"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),  # The tests may run under nohup.
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        while not noted.exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(1)  # For the run to begin.
        assert list(scratch.iterdir())
        process.send_signal(number)
        errors = process.communicate()[1]
    assert (process.returncode, errors.splitlines()[-1:], list(scratch.iterdir())) == (130, ["interrupted"], [])
    assert not Path("/proc", noted.read_text().strip()).exists()


def test_a_second_signal_lets_the_cleaning_finish():
    cleaned = False
    with pytest.raises(KeyboardInterrupt), signals_as_interrupt():
        try:
            signal.raise_signal(signal.SIGTERM)
        finally:
            signal.raise_signal(signal.SIGTERM)
            cleaned = True
    assert (cleaned, signal.getsignal(signal.SIGTERM)) == (True, signal.SIG_DFL)
