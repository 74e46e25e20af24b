"""The host's way to the package archives, as a container gets it."""

import os

import pytest

from ortpatch.build.engines import network
from ortpatch.errors import BuildError


@pytest.fixture
def pip_conf(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("PIP_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr(network, "_pip_files", lambda: [tmp_path / "absent.conf", tmp_path / "pip.conf"])
    return tmp_path / "pip.conf"


def test_pip_settings_travel_without_the_hosts_files(pip_conf, monkeypatch):
    pip_conf.write_text(
        "\ufeff[global]\r\nindex-url = https://old.invalid/simple\r\ntimeout = 5\r\nconstraint = /etc/limits.txt\r\n"
        "find-links = /wheels\r\nextra-index-url =\r\n  file:///srv/simple\r\n  https://a%20b@more.invalid/simple\r\n"
        "[install]\r\nindex_url = https://new.invalid/simple\r\n"
    )
    monkeypatch.setenv("PIP_DEFAULT_TIMEOUT", "180")
    assert network.pip_variables() == {
        "PIP_INDEX_URL": "https://new.invalid/simple",
        "PIP_EXTRA_INDEX_URL": "https://a%20b@more.invalid/simple",
        "PIP_TIMEOUT": "180",
    }


def test_a_broken_pip_conf_is_named(pip_conf):
    pip_conf.write_text("index-url = no section\n")
    with pytest.raises(BuildError, match=r"(?s)pip's configuration.*pip\.conf"):
        network.pip_variables()


def test_pips_authority_reaches_pip_python_and_apt(pip_conf, tmp_path):
    (tmp_path / "own.pem").write_text("OUR AUTHORITY")
    pip_conf.write_text(f"[global]\ncert = {tmp_path}/own.pem\n")
    variables = network.export(tmp_path, "/inside")
    assert "OUR AUTHORITY" in (tmp_path / "ca.crt").read_text()
    assert variables["PIP_CERT"] == variables["SSL_CERT_FILE"] == "/inside/ca.crt"
    assert variables["APT_CONFIG"] == "/inside/apt.conf"
    assert 'CaInfo "/inside/ca.crt"' in (tmp_path / "apt.conf").read_text()
