"""`ortpatch inspect --target ortpatch` must be right about the wheel that was built."""

import sys
from pathlib import Path

import pytest


@pytest.mark.native
def test_the_catalog_and_the_exports_load_where_it_says() -> None:
    # An emulated run collects this file, and lacks the dependencies of the tools.
    from ortpatch.inspect import target
    from support.loadable import disagreements

    assert not disagreements(target.find("ortpatch"), Path(sys.executable))
