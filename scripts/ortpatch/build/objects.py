"""Compiling ORT from the checked-out tree."""

import contextlib
import json
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ortpatch.build import cache, interpreters, toolchain
from ortpatch.build.cmake_project import CMakeProject
from ortpatch.build.options import Options, Python, host_architecture
from ortpatch.build.process import StepFailed
from ortpatch.build.toolchain import Toolchain
from ortpatch.build.tree import Tree
from ortpatch.files import write_json
from ortpatch.progress import say

_BINDING = "onnxruntime_pybind11_state"
_FAILED_GROUP = re.compile(r"FAILED: (?:\[code=\d+\] )?(.*/Unity/unity_\w+\.cxx)\.o\b")


def _short_names(paths: Iterable[str]) -> set[str]:
    """As unity.cmake knows files: folder/name."""
    return {"/".join(path.split("/")[-2:]) for path in paths}


def _protoc(tree: Tree, options: Options) -> Path:
    compilers = toolchain.find(host_architecture(), options.cache_dir)
    project = CMakeProject("protoc", tree.folder / "recipe/protoc", compilers, options)
    project.configure(f"-DPROTOBUF_SOURCE_DIR={tree.folder / 'deps/protobuf'}")
    project.ninja("protoc")
    return project.folder / "protoc"


class Objects:
    """ORT's object folder for one toolchain. A build with other settings keeps its own, under another name."""

    def __init__(self, tree: Tree, compilers: Toolchain, options: Options, name: str = "onnxruntime") -> None:
        self.tree, self.options = tree, options
        self.project = CMakeProject(name, tree.folder / "ort/cmake", compilers, options)
        self._protoc = _protoc(tree, options)
        # Clashes are remembered for one list of patches: those of a dropped patch must not shape later wheels.
        key = cache.digest([patch.name for patch in tree.patches], options.source)
        self._clashes_file = self.project.folder / "clashes" / f"{key}.json"
        self.clashes: set[str] = set()
        with contextlib.suppress(FileNotFoundError):
            self.clashes = set(json.loads(self._clashes_file.read_bytes())["files"])

    def _configure(self, python: Python, extra: Sequence[str]) -> None:
        root, generator = self.tree.folder, self.project.python()
        added, tests = set(self.tree.added_files), set(self.tree.added_tests)
        settings = {
            "ORTPATCH_ROOT": root,
            "ORTPATCH_DEPS": root / "deps",
            "ORTPATCH_BUILD_INFO": self.tree.build_info,
            "ORTPATCH_APART": ";".join(sorted(_short_names(added - tests) | self.clashes)),
            "ORTPATCH_ADDED": ";".join(sorted(added - tests)),
            "ORTPATCH_CPP_TESTS": "",
            "ORTPATCH_EXISTING_TESTS": "OFF",
            "ORTPATCH_SANITIZED_BINDING": "OFF",
            "ORTPATCH_PYTHON_INCLUDE": interpreters.headers(python, self.options.cache_dir),
            "Python_EXECUTABLE": generator,
            "PYTHON_EXECUTABLE": generator,
            "ONNX_CUSTOM_PROTOC_EXECUTABLE": self._protoc,
            "CMAKE_INSTALL_LIBDIR:STRING": "lib",
            "onnxruntime_CROSS_COMPILING": "ON" if self.project.toolchain.cross else "OFF",
        }
        arguments = [f"-D{name}={value}" for name, value in settings.items()]
        arguments += ["-C", str(root / "recipe/options.cmake")]
        if self.tree.bundled_libraries(self.project.toolchain.architecture):
            arguments.append(f"-DFETCHCONTENT_SOURCE_DIR_PYTORCH_CPUINFO={root / 'recipe/deps/cpuinfo_binary'}")
        self.project.configure(*arguments, *extra)

    def _members_of_failed_groups(self, failure: StepFailed) -> list[str]:
        """Their sources; none if something else failed too, which splitting a group would not mend."""
        matches = [_FAILED_GROUP.match(line) for line in failure.lines if line.startswith("FAILED: ")]
        groups = [self.project.folder / match[1] for match in matches if match and all(matches)]
        text = "".join(group.read_text(encoding="utf-8", errors="replace") for group in groups)
        return re.findall(r'^#include "(.*)"', text, re.MULTILINE)

    def compile(self, python: Python, targets: Sequence[str], cmake_arguments: Sequence[str] = ()) -> None:
        """Files that fail as a group are tried apart: that mends a clash of names, and puts a real error in place."""
        suspects: list[str] = []
        while True:
            self._configure(python, cmake_arguments)
            try:
                if suspects:
                    # The files that the messages name go first, so that a real error shows at once.
                    self.project.ninja(*(f"{source}^" for source in suspects))
                self.project.ninja(*targets)
                break
            except StepFailed as failure:
                members = self._members_of_failed_groups(failure)
                if _short_names(members) <= self.clashes:
                    raise
                say(f"{len(members)} files did not compile as a group; compiling them apart")
                self.clashes |= _short_names(members)
                messages = "\n".join(failure.lines)
                suspects = [source for source in members if source in messages]
        # Only after a success: a typing mistake must not split its group for good.
        if self.clashes:
            write_json(self._clashes_file, {"format": 1, "files": sorted(self.clashes)})

    def python_package(self, python: Python) -> Path:
        """Compile, and give the folder in which ORT has laid out the `onnxruntime` package."""
        # ORT copies the Python files only when it links the binding, and never removes one.
        package = self.project.folder / "onnxruntime"
        cache.remove(package)
        (self.project.folder / f"{_BINDING}.so").unlink(missing_ok=True)
        self.compile(python, ["onnxruntime", "onnxruntime_providers_shared", _BINDING])
        return package
