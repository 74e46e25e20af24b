"""Where conda-forge is: the user's choice, or else where conda's own configuration puts it."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from ortpatch.build import pins, process, tools
from ortpatch.errors import InputError
from ortpatch.files import read_text

VARIABLE = "ORTPATCH_CONDA_CHANNEL"
_ASK_DEFAULT = "import sys; sys.path[:0] = sys.argv[1:]; import rattler; print(rattler.Channel('conda-forge').base_url)"

# The standard library has no YAML reader, and these two settings are plain enough to do without.
_VALUE = r"""[ \t]*["']?([^\s"']+)"""
_CUSTOM = re.compile(rf"^custom_channels:.*\n(?:(?:[ \t#].*)?\n)*?[ \t]+conda-forge:{_VALUE}", re.MULTILINE)
_ALIAS = re.compile(rf"^channel_alias:{_VALUE}", re.MULTILINE)


def as_url(place: str, what: str) -> str:
    """A folder or a URL that the user gave, as a URL without a final slash."""
    if Path(place).is_dir():
        return Path(place).resolve().as_uri()
    if not re.match(r"https?://[^\s/]+\S*$|file:/", place):
        raise InputError(f"{what} '{place}' is neither a folder nor an http, https or file URL")
    return place.rstrip("/")


def _settings(pattern: re.Pattern[str]) -> Iterator[str]:
    """The setting's value in each configuration file that has it, the strongest first."""
    config = os.environ.get("XDG_CONFIG_HOME") or "~/.config"
    names = [os.environ.get("CONDARC"), "~/.mambarc", "~/.condarc", "~/.conda/.condarc", f"{config}/conda/.condarc"]
    for name in filter(None, [*names, "/etc/conda/.condarc", "/etc/conda/condarc"]):
        path = Path(os.path.expanduser(name))  # noqa: PTH111 (Path.expanduser fails for a user with no home)
        if os.access(path, os.R_OK) and path.is_file() and (match := pattern.search(read_text(path))):
            yield os.path.expandvars(match[1])


def configured() -> str | None:
    """The URL of the folder that holds noarch/ and linux-64/, if the user or conda's configuration names one."""
    if chosen := os.environ.get(VARIABLE):
        return as_url(chosen, "the conda channel")
    bases = filter(None, [*_settings(_CUSTOM), os.environ.get("CONDA_CHANNEL_ALIAS"), *_settings(_ALIAS)])
    base = next(bases, None)
    return base and as_url(base, "conda's channel address") + "/conda-forge"


def find(cache_dir: Path) -> str:
    """That URL, or else conda's default, which its own library knows."""
    if url := configured():
        return url
    library = tools.packages(cache_dir, "channel", pins.load().tools["channel"])
    return process.output([sys.executable, "-I", "-c", _ASK_DEFAULT, library]).strip().rstrip("/")
