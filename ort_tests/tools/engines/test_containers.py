"""Real containers. `build.py test` names the engine and the image that it built with."""

import http.server
import os
import signal
import subprocess
import sys
import threading
import uuid

import pytest

from ortpatch.build import pipeline
from ortpatch.build.engines.container import Container
from ortpatch.build.engines.engine import Engine
from ortpatch.build.options import Options, host_architecture
from ortpatch.errors import BuildError, InputError

pytestmark = pytest.mark.skipif("ORTPATCH_TEST_ENGINE" not in os.environ, reason="the wheel was built on the host")

SLEEPER = """
import sys
from ortpatch.build.engines.engine import Engine
name, image, label = sys.argv[1:]
try:
    Engine.connect(name).run(["--network=none", "--label", label], image, ["sh", "-c", "echo up; sleep 600"], {})
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.fixture(scope="module")
def container():
    return Container(Engine.connect(os.environ["ORTPATCH_TEST_ENGINE"]), os.environ["ORTPATCH_TEST_IMAGE"])


@pytest.fixture
def empty_mirror():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(404)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def options(folder, series="", mirror=None):
    (folder / "my patches").mkdir(exist_ok=True)
    (folder / "my patches/series").write_text(series)
    return Options(folder / "a cache, with: signs", folder / "my patches", (host_architecture(),), (), mirror=mirror)


def test_an_error_keeps_its_kind_and_names_the_hosts_files(container, tmp_path):
    with pytest.raises(InputError) as raised:
        container.call(pipeline.fetch, options(tmp_path, "qdq/absent.patch\n"), network=False)
    assert f"{tmp_path}/my patches/series" in str(raised.value)


def test_the_network_is_there_only_when_asked_for(container, tmp_path, empty_mirror, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("ORTPATCH_SNAPSHOT", empty_mirror)
    chosen = options(tmp_path, mirror=empty_mirror)
    with pytest.raises(BuildError, match="the mirror does not serve"):
        container.call(pipeline.fetch, chosen, network=True)
    with pytest.raises(BuildError, match="Connection refused"):
        container.call(pipeline.fetch, chosen, network=False)
    assert {path.stat().st_uid for path in chosen.cache_dir.rglob("*")} == {os.getuid()}


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_leaves_no_container(container, number):
    label = f"ortpatch-test={uuid.uuid4().hex}"
    listing = ["ps", "--all", "--quiet", f"--filter=label={label}"]
    # A shell starts its background jobs with SIGINT ignored, and children inherit that.
    code = f"import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n{SLEEPER}"
    command = [sys.executable, "-c", code, container.name, container.image, label]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as child:
        try:
            assert child.stdout.readline() == b"up\n"
            assert container.engine.call(*listing)
        finally:
            os.killpg(child.pid, number)
    assert child.returncode == 130
    assert not container.engine.call(*listing)
