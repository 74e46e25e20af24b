"""Choosing an engine and its image, against scripts that play Docker and Podman."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from ortpatch.build import pipeline
from ortpatch.build.engines import choice, images, stages
from ortpatch.build.engines.container import Container
from ortpatch.build.engines.engine import Engine
from ortpatch.build.options import Options
from ortpatch.errors import BuildError, InputError

INFO = {"docker": {"SecurityOptions": []}, "podman": {"host": {"security": {"rootless": True}}}}
PLAYER = """#!/bin/sh
echo "$*" >> "$0.calls"
if [ -f "$0.$1.fails" ]; then read -r why < "$0.$1.fails"; echo "$why" >&2; exit 125; fi
case $1 in
  info) echo '{info}' ;;
  image) while read -r image; do [ "$image" = "$5" ] && echo "id-of-$5" && exit; done < "$0.images"; exit 1 ;;
  pull) echo "$3" >> "$0.images" ;;
  build) while [ "$1" != --tag ]; do shift; done; echo "$2" >> "$0.images" ;;
esac
"""


class Player:
    def __init__(self, folder, name, answer=None, **failures):
        self.program = folder / name
        self.program.write_text(PLAYER.replace("{info}", json.dumps(answer or INFO[name])))
        self.program.chmod(0o755)
        self.program.with_suffix(".images").touch()
        for verb, why in failures.items():
            self.program.with_suffix(f".{verb}.fails").write_text(why + "\n")

    def calls(self, verb):
        return [line for line in self.program.with_suffix(".calls").read_text().splitlines() if line.startswith(verb)]

    def add_image(self, image):
        with self.program.with_suffix(".images").open("a") as file:
            print(image, file=file)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("ORTPATCH_MIRROR", raising=False)
    return tmp_path


def choose(folder, name="auto", base_image=None):
    return choice.choose(name, base_image, folder / "cache", None)


def test_auto_prefers_docker(folder, capsys):
    Player(folder, "docker"), Player(folder, "podman")
    assert choose(folder).name == "docker"
    assert "engine: docker" in capsys.readouterr().err


@pytest.mark.parametrize("verb", ["info", "build", "create"])
def test_auto_says_why_it_passed_over_an_engine(folder, capsys, verb):
    Player(folder, "docker", **{verb: "out of order"}), Player(folder, "podman")
    assert choose(folder).name == "podman"
    messages = capsys.readouterr().err
    assert "out of order" in messages.partition("not using docker")[2].partition("engine: podman")[0]


def test_auto_ends_at_the_host(folder, capsys):
    assert choose(folder).name == "host"
    assert capsys.readouterr().err.splitlines() == [
        "not using docker: `docker` is not on PATH",
        "not using podman: `podman` is not on PATH",
        "engine: host",
    ]


@pytest.mark.parametrize(
    ("broken", "reason"),
    [
        ({"start": "no cgroups"}, "cannot start a container"),
        ({"answer": {"ServerErrors": ["Is the daemon running?"]}}, "Is the daemon running?"),
    ],
)
def test_an_engine_that_was_asked_for_never_falls_back(folder, broken, reason):
    Player(folder, "docker", **broken), Player(folder, "podman")
    with pytest.raises(BuildError, match=f"--engine docker does not work: .*{reason}"):
        choose(folder, "docker")


def test_the_image_is_built_once_for_each_base(folder):
    docker = Player(folder, "docker")
    first, again, other = choose(folder), choose(folder), choose(folder, base_image="mine:12")
    assert first.image == again.image != other.image
    assert (len(docker.calls("pull")), len(docker.calls("build"))) == (2, 2)
    assert "BASE_IMAGE=mine:12" in docker.calls("build")[1]


def test_a_base_that_cannot_be_pulled_is_bootstrapped_once(folder, monkeypatch, capsys):
    docker = Player(folder, "docker", pull="no route")
    monkeypatch.setattr(images, "_bootstrap", lambda *_: docker.add_image("localhost/ortpatch-base:bookworm"))
    assert choose(folder).image == choose(folder).image
    assert len(docker.calls("pull")) == 1
    assert "BASE_IMAGE=localhost/ortpatch-base:bookworm" in docker.calls("build")[0]
    assert "no route" in capsys.readouterr().err


def test_without_a_registry_or_a_mirror_the_error_names_the_way_out(folder):
    Player(folder, "docker", pull="no route")
    with pytest.raises(BuildError, match=r"(?s)--mirror.*--base-image"):
        choose(folder, "docker")


def test_a_malformed_image_name_is_the_users_mistake(folder):
    Player(folder, "docker", pull="invalid reference format")
    with pytest.raises(InputError, match="not the name of an image"):
        choose(folder, base_image="Debian 12")


@pytest.mark.parametrize(
    ("name", "info", "flag"),
    [
        ("docker", None, f"--user={os.getuid()}:{os.getgid()}"),
        ("docker", {"SecurityOptions": ["name=rootless"]}, "--user=0:0"),
        ("docker", INFO["podman"], "--userns=keep-id"),
        ("podman", None, "--userns=keep-id"),
    ],
)
def test_the_container_runs_as_the_caller(folder, name, info, flag):
    engine = Player(folder, name, info)
    choose(folder, name)
    assert flag in engine.calls("create")[0].split()


def test_a_container_that_dies_is_reported_and_secrets_stay_off_the_command_line(folder, monkeypatch):
    monkeypatch.setenv("https_proxy", "http://user:secret@proxy.invalid")
    docker = Player(folder, "docker", start="killed")
    options = Options(folder / "a, cache", folder, ("x86_64",), ())
    with pytest.raises(BuildError, match="container ended with status 125"):
        Container(Engine.connect("docker"), "image").call(pipeline.fetch, options, network=True)
    (create,) = docker.calls("create")
    assert "--env=https_proxy " in create
    assert "secret" not in create
    assert f'"source={folder}/a, cache",target=/cache' in create
    assert not list(options.cache_dir.iterdir())


def test_the_cache_keeps_its_path_so_that_the_host_shares_the_objects(folder, monkeypatch):
    monkeypatch.setenv("ORTPATCH_CONDA_CHANNEL", str(folder))
    docker = Player(folder, "docker", start="killed")
    options = Options(folder / "cache", folder, ("x86_64",), ())
    with pytest.raises(BuildError):
        Container(Engine.connect("docker"), "image").call(pipeline.fetch, options, network=False)
    (create,) = docker.calls("create")
    assert f"source={folder}/cache,target={folder}/cache " in create
    assert f"source={folder},target=/archives/ORTPATCH_CONDA_CHANNEL,readonly" in create


def test_only_the_fetch_has_a_network(tmp_path):
    class Recorder:
        def call(self, function, options, *arguments, network):
            calls.append((function, network))
            return []

    calls = []
    stages.build(Options(tmp_path, tmp_path, ("x86_64",), ()), Recorder())
    assert calls == [(pipeline.fetch, True), (stages.compile_wheels, False)]


def test_the_build_imports_only_the_standard_library():
    scripts = str(Path(images.__file__).parents[3])
    code = f"import sys; sys.path.insert(0, {scripts!r}); import ortpatch.build_command, ortpatch.build.engines.inside"
    assert subprocess.run([sys.executable, "-I", "-S", "-c", code]).returncode == 0
