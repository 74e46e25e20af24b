"""What a container needs to reach the package archives as the host does: proxies, CA bundle, pip and apt settings."""

import configparser
import os
import shutil
import ssl
import subprocess
import sys
from pathlib import Path

from ortpatch.errors import BuildError

_PIP_SETTINGS = ("index-url", "extra-index-url", "find-links", "trusted-host", "proxy", "timeout", "retries", "cert")
_PIP_LOCATIONS = ("index-url", "extra-index-url", "find-links")
_APT_SETTINGS = ("Check-Valid-Until", "Check-Date", "Retries", "http::Proxy", "https::Proxy")


def proxies() -> dict[str, str]:
    names = ("http_proxy", "https_proxy", "all_proxy", "no_proxy")
    return {name: value for name, value in os.environ.items() if name.lower() in names}


def _pip_files() -> list[Path]:
    """pip's configuration files, the weakest first. The host may have no pip to ask."""
    chosen = os.environ.get("PIP_CONFIG_FILE")
    if chosen == os.devnull:
        return []
    system = [Path(folder, "pip/pip.conf") for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")]
    user = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")
    files = [*system, Path("/etc/pip.conf"), Path.home() / ".pip/pip.conf", user / "pip/pip.conf"]
    return [*files, Path(sys.prefix, "pip.conf"), *([Path(chosen)] if chosen else [])]


def _pip_settings() -> dict[str, str]:
    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read(_pip_files(), encoding="utf-8-sig")
    except (configparser.Error, UnicodeDecodeError) as error:
        raise BuildError(f"cannot read pip's configuration: {error}") from None
    found = [item for section in ("global", "install") if section in parser for item in parser[section].items()]
    found += [(name.removeprefix("PIP_"), value) for name, value in os.environ.items() if name.startswith("PIP_")]
    settings = {name.lower().replace("_", "-").removeprefix("default-"): value for name, value in found}
    return {name: settings[name] for name in _PIP_SETTINGS if settings.get(name)}


def pip_variables() -> dict[str, str]:
    """The host's pip settings as variables, less those that name its files: the container does not see them."""
    settings = _pip_settings()
    settings.pop("cert", None)
    for name in _PIP_LOCATIONS:
        urls = [word for word in settings.get(name, "").split() if word.startswith(("http://", "https://"))]
        settings[name] = " ".join(urls)
    return {f"PIP_{name.upper().replace('-', '_')}": value for name, value in settings.items() if value}


def _certificates() -> bytes:
    """Every authority that the host's pip, Python or apt trusts."""
    defaults = ssl.get_default_verify_paths()
    names = [_pip_settings().get("cert"), os.environ.get("REQUESTS_CA_BUNDLE"), defaults.cafile]
    names += ["/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"]
    files = {Path(name).expanduser().resolve() for name in names if name}
    return b"\n".join(file.read_bytes() for file in sorted(files) if file.is_file())


def _apt_settings() -> str:
    if not shutil.which("apt-config"):
        return ""
    command = ["apt-config", "dump", "--no-empty", *(f"Acquire::{name}" for name in _APT_SETTINGS)]
    return subprocess.run(command, capture_output=True, text=True).stdout


def export(folder: Path, seen_as: str) -> dict[str, str]:
    """Writes the host's settings to `folder`. Returns the variables for a container that has it at `seen_as`."""
    variables = {**proxies(), **pip_variables(), "APT_CONFIG": f"{seen_as}/apt.conf"}
    apt = _apt_settings()
    if certificates := _certificates():
        (folder / "ca.crt").write_bytes(certificates)
        (folder / "ca.crt").chmod(0o644)  # apt downloads as a user of its own
        apt += f'Acquire::https::CaInfo "{seen_as}/ca.crt";\n'
        variables |= dict.fromkeys(("SSL_CERT_FILE", "PIP_CERT", "GIT_SSL_CAINFO"), f"{seen_as}/ca.crt")
    (folder / "apt.conf").write_text(apt)
    return variables
