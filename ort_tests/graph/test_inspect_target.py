"""`ortpatch inspect --target ortpatch` must be right about the wheel that was built."""

import sys
from pathlib import Path

from ortpatch.models.inspect import target
from support.loadable import disagreements


def test_the_catalog_and_the_exports_load_where_it_says() -> None:
    assert not disagreements(target.find("ortpatch"), Path(sys.executable))
