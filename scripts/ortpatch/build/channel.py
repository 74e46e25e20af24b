"""Where conda-forge is."""

import os

_DEFAULT_ALIAS = ""


def find() -> str:
    return f"{os.environ.get('CONDA_CHANNEL_ALIAS', _DEFAULT_ALIAS).rstrip('/')}/conda-forge"
