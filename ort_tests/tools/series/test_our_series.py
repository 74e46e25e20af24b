"""What the project's own series promises, beyond what `series check` asks of any."""

import json
from pathlib import Path

import pytest

from ortpatch.files import project_root
from ortpatch.patches.patchset import load_series, select


@pytest.fixture(scope="module")
def series():
    return load_series(project_root() / "patches")


def test_every_released_name_still_selects(series):
    for name in Path(__file__).with_name("released_patches.txt").read_text().split():
        chosen = select(series, only=[name])
        assert any(f"{name}.patch" in (patch.name, *patch.split_from) for patch in chosen)
        if not name.startswith("deps/"):
            assert len(select(series, without=[name])) < len(series)


def test_a_patch_says_why_it_is_whole_only_if_upstream_has_fixed_a_part(series):
    findings = json.loads((project_root() / "patches/upstream.json").read_bytes())["patches"]
    partly_fixed = {name for name, finding in findings.items() if finding["verdict"] == "partly fixed"}
    for patch in series:
        if not patch.status.startswith("Inappropriate"):
            assert bool(patch.values("Unsplit")) == (patch.name in partly_fixed), patch.name
