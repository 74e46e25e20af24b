"""Which Python modules the wheel takes from the newer official one."""

import zipfile

import pytest

from ortpatch.build import python_tools
from ortpatch.errors import BuildError


def package(content, *names):
    return {f"onnxruntime/{name}": content for name in names}


def renewed(folder, files, release, newer):
    for name, members in ("release.whl", release), ("newer.whl", newer):
        with zipfile.ZipFile(folder / name, "w") as wheel:
            for member, content in members.items():
                wheel.writestr(member, content)
    return python_tools.renewed(files, folder / "release.whl", folder / "newer.whl")


def test_modules_are_added_or_replaced_and_none_is_lost(tmp_path):
    stay = ("__init__.py", "quantization/dropped.py", "transformers/both.py")
    release = package(b"old", *stay, "quantization/both.py")
    taken = ("quantization/both.py", "quantization/added.py", "transformers/added.py")
    newer = package(b"new", *taken, "__init__.py", "capi/added.py", "transformers/both.py")
    assert renewed(tmp_path, release, release, newer) == package(b"old", *stay) | package(b"new", *taken)


def test_a_module_that_the_source_changes_or_adds_is_kept(tmp_path, capsys):
    names = ("quantization/changed.py", "quantization/added.py")
    files = package(b"mine", *names)
    assert renewed(tmp_path, files, package(b"old", names[0]), package(b"new", *names)) == files
    assert "its own onnxruntime/quantization/changed.py" in capsys.readouterr().err


def test_an_edit_that_no_longer_fits_its_pin_is_an_error(tmp_path):
    with pytest.raises(BuildError, match=r"symbolic_shape_infer\.py has changed with its pin"):
        renewed(tmp_path, {}, {}, package(b"new", "tools/symbolic_shape_infer.py"))
