"""`build.py test --quick`: how the emulated processors divide the cases."""

import shutil
import subprocess
import sys
from pathlib import Path

from ortpatch.build.engines import cpus

SUITE = """
import pytest

def test_alone(): ...

@pytest.mark.parametrize("size", [0, 1])
def test_pair(size): ...

@pytest.mark.parametrize("size", range(20))
@pytest.mark.parametrize("kind", ["half", "float", "double"])
def test_many(kind, size): ...
"""


def test_each_arm_processor_runs_every_test_and_together_they_run_every_case(tmp_path):
    shutil.copy(Path(__file__).parents[2] / "conftest.py", tmp_path)
    (tmp_path / "test_suite.py").write_text(SUITE)

    def collect(*options):
        command = [sys.executable, "-m", "pytest", "--collect-only", "-q", *options]
        lines = subprocess.check_output(command, cwd=tmp_path, text=True).splitlines()
        return {line.partition("::")[2] for line in lines if "::" in line}

    shares = [collect(f"--share={cpu.share}") for cpu in cpus.of("aarch64") if cpu.all_suites]
    assert set().union(*shares) == collect()
    for share in shares:
        assert len(share) == 1 + 1 + 20
        assert {case.partition("[")[0] for case in share} == {"test_alone", "test_pair", "test_many"}
        assert all(any(kind in case for case in share) for kind in ("half", "float", "double"))
