"""The pinned toolchain, and where its packages come from."""

import ctypes
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ortpatch.build import channel, checks, cmake_project, conda, interpreters, process, toolchain
from ortpatch.build.options import ARCHITECTURES, host_architecture
from ortpatch.errors import BuildError, InputError
from ortpatch.files import default_cache_dir

LIBRARY = """
#include <sstream>
#include <stdexcept>
#include <thread>
#include <vector>
extern "C" int call(void (*function)()) {
  std::vector<int> caught(1);
  std::thread([&] {
    try {
      function();
    } catch (const std::exception& error) {
      std::istringstream(error.what()) >> caught[0];
    }
  }).join();
  volatile _Float16 rounded = static_cast<float>(caught[0]);
  return rounded;
}
"""
THROWER = '#include <stdexcept>\nextern "C" void fail() { throw std::runtime_error("42"); }'
PROGRAM = """
#include <cstdio>
#include <gnu/libc-version.h>
int main(int count, char**) {
  puts(gnu_get_libc_version());
  return (new int[1]())[count - 1];
}
"""
PROJECT = """
cmake_minimum_required(VERSION 3.28)
project(probe CXX)
add_library(ours MODULE library.cc)
target_compile_definitions(ours PRIVATE _GLIBCXX_ASSERTIONS)
target_link_libraries(ours -pthread)
add_executable(plain program.cc)
add_executable(sanitized program.cc)
target_compile_options(sanitized PRIVATE -fsanitize=address,undefined)
target_link_options(sanitized PRIVATE -fsanitize=address,undefined)
"""


@pytest.fixture(scope="module")
def compilers():
    with pytest.MonkeyPatch.context() as patch:
        for name in "CC", "CXX":
            patch.delenv(name, raising=False)
        return toolchain.find(host_architecture(), default_cache_dir().resolve())


@pytest.fixture(scope="module")
def built(compilers, tmp_path_factory):
    folder, tools = tmp_path_factory.mktemp("probe"), cmake_project.compile_tools(default_cache_dir().resolve())
    for name, text in {"CMakeLists.txt": PROJECT, "library.cc": LIBRARY, "program.cc": PROGRAM}.items():
        (folder / name).write_text(text)
    paths = Path(toolchain.__file__).parent / "cmake/paths.cmake"
    settings = [f"-DCMAKE_MAKE_PROGRAM={tools}/bin/ninja", f"-DCMAKE_PROJECT_TOP_LEVEL_INCLUDES={paths}"]
    process.output(
        [tools / "cmake/data/bin/cmake", "-GNinja", ".", *settings, *compilers.cmake_arguments()], cwd=folder
    )
    process.output([tools / "bin/ninja"], cwd=folder)
    return folder


def test_a_library_hides_its_runtime_and_does_not_name_the_cache(compilers, built):
    tool = compilers.strip.removesuffix("strip")
    dynamic = process.output([f"{tool}readelf", "--dynamic", built / "libours.so"])
    assert "libgcc_s.so.1" in dynamic
    assert "libstdc++" not in dynamic
    symbols = process.output([f"{tool}nm", "--dynamic", built / "libours.so"])
    assert " T call" in symbols
    assert "__cxa_throw" not in symbols
    assert "@GCC_1" not in symbols  # such as GCC_12.0.0, for float16
    content = (built / "libours.so").read_bytes()
    assert b"toolchain/" in content
    assert os.fsencode(compilers.folder) not in content


def test_a_library_catches_what_one_with_the_shared_runtime_throws(compilers, built):
    """As ORT does with a custom operator's exception."""
    (built / "thrower.cc").write_text(THROWER)
    process.output([compilers.cxx, "-shared", "-fPIC", "thrower.cc", "-o", "libthrower.so"], cwd=built)
    load = f"from ctypes import CDLL; theirs = CDLL('./libthrower.so', {ctypes.RTLD_GLOBAL})"
    code = f"{load}; print(CDLL('./libours.so').call(theirs.fail))"
    assert process.output([sys.executable, "-c", code], cwd=built) == "42\n"


def test_the_loader_runs_a_program_on_glibc_2_28(compilers, built):
    assert process.output([*compilers.loader(), built / "plain"]) == "2.28\n"


def test_the_sanitizers_find_an_overflow(compilers, built):
    environment = {"LD_LIBRARY_PATH": str(compilers.library_path[0]), "ASAN_OPTIONS": "detect_leaks=0"}
    assert subprocess.run([built / "sanitized"], env=environment, capture_output=True).returncode == 0
    done = subprocess.run([built / "sanitized", "beyond"], env=environment, capture_output=True, text=True)
    assert "heap-buffer-overflow" in done.stderr


def test_cc_and_cxx_choose_the_compiler(compilers, project, monkeypatch):
    monkeypatch.setenv("PATH", f"{compilers.folder / compilers.identity['target'] / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("CC", compilers.cc)
    monkeypatch.setenv("CXX", compilers.cxx)
    shutil.rmtree(project.cache / "conda")
    chosen = toolchain.find(host_architecture(), project.cache)
    assert (chosen.cxx, chosen.folder) == (compilers.cxx, None)
    assert chosen.identity != compilers.identity


def test_a_newer_tag_is_refused_only_from_the_pinned_toolchain(compilers, tmp_path, monkeypatch, capsys):
    tag = f"manylinux_2_34_{compilers.architecture}"
    monkeypatch.setattr(checks, "audit_tools", lambda _: tmp_path)
    (tmp_path / "auditwheel.py").write_text(f"""print('{{"overall_tag": "{tag}"}}')""")
    with pytest.raises(BuildError, match="symbols that manylinux_2_28 lacks"):
        checks.platform_tag(tmp_path / "a.whl", compilers, tmp_path)
    installed = toolchain.Toolchain(compilers.architecture, "cc", "c++", "strip", 36, {})
    assert checks.platform_tag(tmp_path / "a.whl", installed, tmp_path) == tag
    assert "needs a newer system" in capsys.readouterr().err


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_each_machine_has_a_compiler_and_every_python(architecture):
    assert any(pin.file.startswith("gxx_impl") for pin in conda.pinned("toolchains", architecture, architecture))
    for version in interpreters.VERSIONS:
        assert conda.pinned("pythons", architecture, version)[0].file.startswith(f"python-{version}.")


def test_packages_come_from_the_chosen_channel(project):
    (pin,) = (pin for pin in conda.pinned("pythons", "aarch64", "3.11") if pin.file.startswith("libzlib"))
    with pytest.raises(BuildError, match=r"does not serve file:.*/channel/linux-aarch64/libzlib.*--conda-channel"):
        conda.unpacked("zlib", [pin], project.cache)
    assert not list(project.cache.glob("conda/*zlib*"))


def test_the_channel_follows_condas_configuration(tmp_path, monkeypatch):
    for name in channel.VARIABLE, "CONDA_CHANNEL_ALIAS", "XDG_CONFIG_HOME":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("CONDARC", str(condarc := tmp_path / "condarc"))
    condarc.write_text("channels:\n  - conda-forge\nchannel_alias: 'file:///alias/'  # ours\n")
    assert channel.find(tmp_path) == "file:///alias/conda-forge"
    monkeypatch.setenv("CONDA_CHANNEL_ALIAS", "file:///variable")
    assert channel.find(tmp_path) == "file:///variable/conda-forge"
    condarc.write_text("custom_channels:\n  other: file:///other\n  conda-forge: file:///custom\n")
    assert channel.find(tmp_path) == "file:///custom/conda-forge"
    monkeypatch.setenv(channel.VARIABLE, str(tmp_path))
    assert channel.find(tmp_path) == tmp_path.as_uri()
    monkeypatch.setenv(channel.VARIABLE, "forge")
    with pytest.raises(InputError, match="neither a folder nor"):
        channel.find(tmp_path)
