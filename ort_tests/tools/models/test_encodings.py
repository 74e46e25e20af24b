"""JSON, YAML and plain text files as editors and shells save them."""

from pathlib import Path

import pytest

from ortpatch.errors import InputError
from ortpatch.files import read_text
from ortpatch.models import polygraphy_json
from ortpatch.models.yaml_file import read_documents


@pytest.mark.parametrize("end", ["\n", "\r\n"], ids=["LF", "CRLF"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_saved_file_is_read(tmp_path: Path, encoding: str, end: str) -> None:
    path = tmp_path / "saved"
    path.write_bytes(f'{{{end}"name": "café"}}{end}'.encode(encoding))
    assert read_text(path) == '{\n"name": "café"}\n'
    assert polygraphy_json.read(path) == {"name": "café"}
    name = read_documents(path)[0].entries()["name"]
    assert (name.text(), name.line) == ("café", 2)


@pytest.mark.parametrize("byte", [b"\xe9", b"\x01"], ids=["Latin-1", "control"])
def test_a_file_that_is_not_text_is_refused(tmp_path: Path, byte: bytes) -> None:
    path = tmp_path / "saved"
    path.write_bytes(b'{\n"name": "caf' + byte + b'"}\n')
    with pytest.raises(InputError, match=r"not UTF-8|:2: not JSON"):
        polygraphy_json.read(path)
    with pytest.raises(InputError, match=":2: not YAML"):
        read_documents(path)


def test_text_in_a_code_page_is_refused_with_its_line(tmp_path: Path) -> None:
    path = tmp_path / "series"
    path.write_bytes("a.patch\n# café\n".encode("cp1252"))
    with pytest.raises(InputError, match=":2: not UTF-8"):
        read_text(path)
