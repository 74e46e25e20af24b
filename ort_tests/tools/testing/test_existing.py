"""The run of ORT's own gtests, on a script that prints what a gtest program does."""

import os
import sys

import pytest

from ortpatch.errors import BuildError
from ortpatch.testing import existing
from ortpatch.testing.gtests import Program

LISTING = """Suite.
  Passes
  Crashes
  Fails
  DISABLED_Off
Typed/0.  # TypeParam = float
  Skips
Many/Values.
  Passes/0  # GetParam() = 3
"""
SCRIPT = f"""#!{sys.executable}
import os, sys
if sys.argv[1] == "--gtest_list_tests":
    sys.exit(print({LISTING!r}))
for name in os.environ.get("NAMES", sys.argv[1].split("=")[1]).split(":"):
    print(name and f"[ RUN      ] {{name}}", "what it says", sep="\\n", flush=True)
    if "Crashes" in name:
        os._exit(134)
    verdict = "  FAILED  " if "Fails" in name else "  SKIPPED " if "Skips" in name else "       OK "
    print(f"[{{verdict}}] {{name}} (1 ms)")
print("[  FAILED  ] Suite.Fails")
"""


def program(folder, **variables):
    (folder / "tests").write_text(SCRIPT)
    (folder / "tests").chmod(0o755)
    return Program(folder / "tests", folder, os.environ | variables)


def test_the_tests_after_a_crash_still_run(tmp_path):
    assert program(tmp_path).run(jobs=2) == {
        "Suite.Passes": ("passed", ""),
        "Suite.Crashes": ("crashed", "what it says\n"),
        "Suite.Fails": ("failed", "what it says\n"),
        "Typed/0.Skips": ("skipped", "what it says\n"),
        "Many/Values.Passes/0": ("passed", ""),
    }


def test_tests_can_be_left_out(tmp_path):
    left_out = {"Suite.Passes", "Suite.Crashes", "Typed/0.Skips"}
    assert list(program(tmp_path).run(1, leave_out=left_out)) == ["Suite.Fails", "Many/Values.Passes/0"]


def test_a_program_that_starts_no_test_is_an_error(tmp_path):
    with pytest.raises(BuildError, match=r"did not start Suite\.Passes"):
        program(tmp_path, NAMES="").run(jobs=1)


def test_only_what_passed_unpatched_can_be_broken():
    unpatched = dict.fromkeys(("kept", "failed", "skipped", "gone"), ("passed", "")) | {"never": ("failed", "")}
    ours = {"kept": ("passed", ""), "failed": ("failed", ""), "skipped": ("skipped", ""), "never": ("crashed", "")}
    assert existing.broken(unpatched, ours) == ["failed", "skipped", "gone"]
