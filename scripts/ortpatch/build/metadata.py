"""What the wheel says about itself: who made it, what it needs, and whose code it holds."""

import re
import zipfile

from ortpatch.build import interpreters, pins
from ortpatch.build.tree import Tree
from ortpatch.files import read_text

NOTICES = "ThirdPartyNotices.txt"

# The newer quantization tools import it.
_ADDED_REQUIREMENTS = ("ml_dtypes",)
_ONNX_LICENSES = {"ONNX": "LICENSE", "ggml, whose formats and tables ONNX holds": "onnx/reference/ops/GGML_LICENSE"}

_DESCRIPTION = """\
This is ONNX Runtime {ort_version} with the patches of the ortpatch project, built by that project's build.
Microsoft, the author of ONNX Runtime, did not make this wheel and does not support it. Report its faults to ortpatch.

`onnxruntime.get_build_info()` identifies the patches. ONNX Runtime and the patches are under the MIT license, which is
in `onnxruntime/LICENSE`. `onnxruntime/ThirdPartyNotices.txt` has the notices of the other code in this wheel. That
includes a changed Eigen, under the Mozilla Public License 2.0; the file says where its source is, and holds the change.
"""
_PREFACE = """\
Notices added by ortpatch

This build of ONNX Runtime has the patches of the ortpatch project, which are
Copyright (c) The ortpatch maintainers, under the MIT license unless a notice below says otherwise.
"""
_EIGEN = """\
Eigen, as changed by ortpatch

Eigen and the change below are under the Mozilla Public License 2.0, whose text is above. The source of the Eigen in
this build is its release {file} (sha256 {sha256}),
from https://eigen.tuxfamily.org or Debian's source package eigen3, with this change, which is also in
patches/deps/eigen/ of ortpatch:

{diff}"""
_PYTHON_TOOLS = """\
Python tools of a newer ONNX Runtime

The Python package takes quantization/ and some modules of tools/ and transformers/ from Microsoft's wheel
{file}, under ONNX Runtime's MIT license, with a few lines changed.
quantization/neural_compressor/ is based on Intel Neural Compressor, Copyright (c) 2023 Intel Corporation, under the
Apache License 2.0, whose text is above.
"""
_GCC = """\
GCC's runtime libraries

The binaries may hold parts of libstdc++ and libgcc, Copyright (c) Free Software Foundation, Inc., under the GNU General
Public License 3 with the GCC Runtime Library Exception 3.1, which puts no conditions on this use.
"""


def notices(tree: Tree) -> bytes:
    """ORT's third-party notices, followed by those for what this build adds or changes."""
    sections = [_PREFACE]
    for title, name in _ONNX_LICENSES.items():
        if (path := tree.folder / "deps/onnx" / name).is_file():
            sections.append(f"{title} ({tree.dependencies['onnx'][0].file})\n\n{read_text(path)}")
    if diff := b"".join(patch.diff() for patch in tree.patches if patch.dependency == "eigen"):
        eigen = tree.dependencies["eigen"][0]
        sections.append(_EIGEN.format(file=eigen.file, sha256=eigen.sha256, diff=diff.decode(errors="replace")))
    sections += [_PYTHON_TOOLS.format(file=pins.load().newer_wheel.file), _GCC]
    return (tree.folder / "ort" / NOTICES).read_bytes() + "".join(f"\n_____\n\n{text}" for text in sections).encode()


def _requirements(tree: Tree) -> list[str]:
    lines = re.sub(r"(^|\s)#.*", "", read_text(tree.folder / "ort/requirements.txt")).splitlines()
    own = [line.strip() for line in lines if line.strip()]
    return own + [name for name in _ADDED_REQUIREMENTS if not any(line.startswith(name) for line in own)]


def dist_info(tree: Tree, tag: str) -> dict[str, bytes]:
    """The files of the .dist-info folder, but for RECORD."""
    fields = [
        "Metadata-Version: 2.1",
        "Name: onnxruntime",
        f"Version: {tree.version}",
        *(f"Requires-Dist: {requirement}" for requirement in _requirements(tree)),
        f"Requires-Python: >={interpreters.VERSIONS[0]}",
        "Summary: ONNX Runtime with the ortpatch patches; not an official Microsoft build",
        "Author: The ortpatch maintainers",
        "License: MIT License",
        "Keywords: onnx machine learning",
        "Classifier: License :: OSI Approved :: MIT License",
        "Classifier: Operating System :: POSIX :: Linux",
        *(f"Classifier: Programming Language :: Python :: {version}" for version in interpreters.VERSIONS),
        "Description-Content-Type: text/markdown",
    ]
    with zipfile.ZipFile(tree.official_wheel) as wheel:
        official = {name.rpartition("/")[2]: wheel.read(name) for name in wheel.namelist() if ".dist-info/" in name}
    return {
        "METADATA": "\n".join([*fields, "", _DESCRIPTION.format(ort_version=tree.ort_version)]).encode(),
        "WHEEL": f"Wheel-Version: 1.0\nGenerator: ortpatch\nRoot-Is-Purelib: false\nTag: {tag}\n".encode(),
        "entry_points.txt": official["entry_points.txt"],
        "top_level.txt": official["top_level.txt"],
    }
