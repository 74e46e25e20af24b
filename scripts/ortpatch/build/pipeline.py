"""The two phases of a build: `fetch` uses the network, and `build` does not."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

from ortpatch.build import (
    cache,
    channel,
    checks,
    downloads,
    interpreters,
    packaging,
    pins,
    sources,
    store,
    toolchain,
    tree,
)
from ortpatch.build.cmake_project import check_cache_path, compile_tools
from ortpatch.build.objects import Objects
from ortpatch.build.options import Options, Python, host_architecture
from ortpatch.build.results import MANIFEST_SUFFIX, Result
from ortpatch.build.toolchain import Toolchain
from ortpatch.build.tree import Tree
from ortpatch.files import write_json
from ortpatch.progress import say

_KEPT_WHEELS = 48


def fetch(options: Options) -> None:
    """Put in the cache all that `build` needs. What the user must mend or install is reported first."""
    check_cache_path(options.cache_dir)
    tree.selection(options)
    architectures = (host_architecture(), *options.architectures)
    for architecture in architectures:
        toolchain.require(architecture)
    store.require_git()

    cache_dir, mirror = options.cache_dir, options.mirror
    if mirror:
        downloads.find_mirror(mirror)
    channel.configured()
    sources.pristine(cache_dir, mirror, options.source)
    for pin in pins.load().dependencies.values():
        files = sources.available(pin, cache_dir, mirror)
        if files == pin.fallback:
            say(f"note: the mirror did not have {pin.file}; using {', '.join(file.file for file in files)} instead")
        sources.unpacked(files, cache_dir, mirror)
    for wheel in pins.load().official_wheel, pins.load().newer_wheel:
        downloads.download(wheel, cache_dir, mirror)
    for architecture in architectures:
        toolchain.find(architecture, cache_dir)
    for python in options.pythons:
        interpreters.headers(python, cache_dir)
    compile_tools(cache_dir)
    checks.audit_tools(cache_dir)


@contextlib.contextmanager
def workspace(options: Options) -> Iterator[Tree]:
    """The patched tree, and the sole use of its folder and of the object folders. Call `check_out` to compile."""
    with cache.locked(options.cache_dir / "locks" / "build"):
        yield tree.compose(options)


def _inputs(patched: Tree, compilers: Toolchain, python: Python, options: Options) -> dict[str, object]:
    """All that decides a wheel's bytes. This is both its key in the cache and the body of its manifest."""
    pinned = pins.load()
    files = [pinned.official_wheel, pinned.newer_wheel, *itertools.chain(*patched.dependencies.values())]
    return {
        "version": patched.version,
        "architecture": compilers.architecture,
        "python": python.version,
        "python_headers": interpreters.headers(python, options.cache_dir).parents[1].name,
        "build_info": patched.build_info,
        "tree": patched.id,
        "own_source": patched.own_source,
        "pins": {pin.file: pin.sha256 for pin in (files if patched.own_source else [pinned.source, *files])},
        "patches": [{"name": name, "diff_sha256": sha256} for name, sha256 in patched.patch_digests.items()],
        "toolchain": compilers.identity,
        "tools": pinned.tools["compile"] + pinned.tools["audit"],
    }


def _own_code() -> list[str]:
    """A change to the build's code packs the wheel again. Whether anything is compiled is still up to ninja."""
    return [cache.sha256(path) for path in sorted(Path(__file__).parent.glob("*.py"))]


def _make(objects: Objects, python: Python, inputs: dict[str, object], folder: Path) -> None:
    patched, compilers, options = objects.tree, objects.project.toolchain, objects.options
    say(f"compiling for {compilers.architecture} and Python {python.version}; the log is {objects.project.log}")
    files = packaging.package_files(objects.python_package(python), objects, python)
    say("packing and checking the wheel")
    if patched.ort_version == pins.load().onnxruntime:
        checks.check_complete(files, patched.official_wheel)
    binaries = {name: content for name, content in files.items() if packaging.is_binary(content)}
    for name, content in binaries.items():
        checks.check_binary(name, content, compilers.architecture)
    draft = packaging.write_wheel(binaries, patched, python, f"linux_{compilers.architecture}", folder, compress=False)
    bundled = bool(patched.bundled_libraries(compilers.architecture))
    platform = checks.platform_tag(draft, compilers, options.cache_dir, bundled)
    draft.unlink()
    wheel = packaging.write_wheel(files, patched, python, platform, folder)
    if options.shared_lib:
        packaging.write_shared_lib(objects, folder)
    manifest = {"format": 1, "wheel": wheel.name, "sha256": cache.sha256(wheel), **inputs}
    write_json(wheel.with_suffix(MANIFEST_SUFFIX), {**manifest, "compiled_apart": sorted(objects.clashes)})


def _prune(wheels: Path) -> None:
    for folder in sorted(wheels.iterdir(), key=lambda path: path.stat().st_mtime, reverse=True)[_KEPT_WHEELS:]:
        cache.remove(folder)


def build(options: Options) -> list[Result]:
    """A checked wheel in the cache for each architecture and Python. Importing it is left to the caller."""
    results = []
    wheels = options.cache_dir / "wheels"
    with workspace(options) as patched:
        say(f"onnxruntime {patched.version}, patches applied: {len(patched.patches)}")
        if patched.ort_version != pins.load().onnxruntime:
            say(f"note: the patches and the dependencies are those of onnxruntime {pins.load().onnxruntime}")
        for architecture in options.architectures:
            compilers, objects = toolchain.find(architecture, options.cache_dir), None
            for python in options.pythons:
                inputs = _inputs(patched, compilers, python, options)
                result = Result(wheels / cache.digest(inputs, options.shared_lib, _own_code()))
                if result.is_intact():
                    say(f"{result.wheel.name} is up to date in the cache")
                    result.folder.touch()
                else:
                    if objects is None:
                        patched.check_out()
                        say(f"preparing the build for {architecture}")
                        objects = Objects(patched, compilers, options)
                    with cache.filling(result.folder) as partial:
                        _make(objects, python, inputs, partial)
                results.append(result)
        _prune(wheels)
    return results
