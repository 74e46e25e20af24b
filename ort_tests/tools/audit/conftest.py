import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest

from ortpatch import cli
from ortpatch.runtime import peers


@pytest.fixture(scope="session")
def stock() -> Path:
    return peers.stock("1.21.0")


@pytest.fixture
def audit(stock: Path, capsys: pytest.CaptureFixture[str]) -> Callable[..., tuple[int, Any]]:
    """Runs the command on stock 1.21.0. Gives its exit status, and its report or, if it has none, its error."""

    def run(*words: object) -> tuple[int, Any]:
        status = cli.main(["audit", "--python", str(stock), *map(str, words)])
        printed = capsys.readouterr()
        if not printed.out:
            return status, printed.err
        return status, json.loads(printed.out) if "--json" in words else printed.out

    return run
