"""Writing the wheel and the C library's archive. Names are sorted and times fixed, so equal inputs give equal bytes."""

import base64
import csv
import gzip
import hashlib
import io
import re
import tarfile
import tempfile
import zipfile
from pathlib import Path

from ortpatch.build import archives, downloads, metadata, pins, process, python_tools
from ortpatch.build.objects import Objects
from ortpatch.build.options import Python
from ortpatch.build.toolchain import Toolchain
from ortpatch.build.tree import Tree

Files = dict[str, bytes]

_CAPI = "onnxruntime/capi/"
_PROVIDERS_SHARED = "libonnxruntime_providers_shared.so"
_TIME = 315532800  # 1980, where zip's calendar starts


def is_binary(content: bytes) -> bool:
    return content.startswith(b"\x7fELF")


def _stripped(content: bytes, compilers: Toolchain) -> bytes:
    if not is_binary(content):
        return content
    with tempfile.TemporaryDirectory(prefix="ortpatch-") as folder:
        path = Path(folder) / "binary"
        path.write_bytes(content)
        process.output([compilers.strip, "--strip-unneeded", path])
        return path.read_bytes()


def _companions(objects: Objects) -> list[Path]:
    """The libraries that ORT's own load from their folder."""
    project = objects.project
    return [project.folder / _PROVIDERS_SHARED, *objects.tree.bundled_libraries(project.toolchain.architecture)]


def package_files(package: Path, objects: Objects, python: Python) -> Files:
    """The wheel's content, but for its metadata."""
    compilers = objects.project.toolchain
    files = {f"onnxruntime/{name}": content for name, content in archives.read_folder(package).items()}
    files |= {_CAPI + library.name: library.read_bytes() for library in _companions(objects)}
    binding = f"{_CAPI}onnxruntime_pybind11_state"
    files[f"{binding}.cpython-{python.tag[2:]}-{compilers.architecture}-linux-gnu.so"] = files.pop(f"{binding}.so")
    # This becomes onnxruntime.__version__, which much code splits into three integers.
    info = f"package_name = 'onnxruntime'\n__version__ = '{objects.tree.ort_version}'\n"
    files[f"{_CAPI}build_and_package_info.py"] = info.encode()
    files[f"onnxruntime/{metadata.NOTICES}"] = metadata.notices(objects.tree)
    newer_wheel = downloads.download(pins.load().newer_wheel, objects.options.cache_dir, None)
    files = python_tools.renewed(files, objects.tree.official_wheel, newer_wheel)
    return {name: _stripped(content, compilers) for name, content in files.items()}


def _record(files: Files, own_name: str) -> bytes:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for name, content in files.items():
        checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
        writer.writerow([name, f"sha256={checksum}", len(content)])
    writer.writerow([own_name, "", ""])
    return text.getvalue().encode()


def write_wheel(files: Files, tree: Tree, python: Python, platform: str, folder: Path, compress: bool = True) -> Path:
    tag = f"{python.tag}-{python.tag}-{platform}"
    info = f"onnxruntime-{tree.version}.dist-info"
    files = dict(sorted(files.items()))
    files |= {f"{info}/{name}": content for name, content in metadata.dist_info(tree, tag).items()}
    files[f"{info}/RECORD"] = _record(files, f"{info}/RECORD")
    path = folder / f"onnxruntime-{tree.version}-{tag}.whl"
    with zipfile.ZipFile(path, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100755 if is_binary(content) else 0o100644) << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED if compress else zipfile.ZIP_STORED)
    return path


def write_shared_lib(objects: Objects, folder: Path) -> Path:
    """What `cmake --install` gives: libonnxruntime.so, its headers and its CMake config."""
    project, tree = objects.project, objects.tree
    top = f"onnxruntime-{tree.version}-linux-{project.toolchain.architecture}"
    path = folder / f"{top}.tar.gz"
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        prefix = Path(scratch)
        project.cmake("installing", "--install", project.folder, "--prefix", prefix)
        # ORT also installs a provider's static library, which libonnxruntime.so already holds.
        installed = (file for file in prefix.rglob("*") if not file.is_dir() and file.suffix != ".a")
        files = {file.relative_to(prefix).as_posix(): file for file in installed}
        files |= {f"lib/{library.name}": library for library in _companions(objects)}
        (prefix / metadata.NOTICES).write_bytes(metadata.notices(tree))
        files |= {"LICENSE": tree.folder / "ort/LICENSE", metadata.NOTICES: prefix / metadata.NOTICES}
        with gzip.GzipFile(path, "wb", 6, mtime=0) as stream, tarfile.open(fileobj=stream, mode="w") as archive:
            for name, file in sorted(files.items()):
                entry = tarfile.TarInfo(f"{top}/{name}")
                entry.mtime = _TIME
                if file.is_symlink():
                    entry.type, entry.linkname = tarfile.SYMTYPE, str(file.readlink())
                    archive.addfile(entry)
                    continue
                content = _stripped(file.read_bytes(), project.toolchain)
                if name.endswith(".pc"):
                    content = re.sub(rb"(?m)^prefix=.*", b"prefix=${pcfiledir}/../..", content)
                entry.size, entry.mode = len(content), 0o755 if is_binary(content) else 0o644
                archive.addfile(entry, io.BytesIO(content))
    return path
