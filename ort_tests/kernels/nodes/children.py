"""The processes in which nodes run."""

import os
from pathlib import Path

from ortpatch.runtime.runner import Runner

_MOST_MEGABYTES = 1024
_SECONDS = 20


def runner(python: str | Path, *, sanitized: bool = False, seconds: float = _SECONDS) -> Runner:
    """Its memory is limited, so that a node which asks for terabytes gets an error, and harms nothing else."""
    # glibc scribbles on new memory, so that an output which a kernel leaves unwritten is not right by chance.
    environment = {"OPENBLAS_NUM_THREADS": "1", "MALLOC_PERTURB_": "165"}
    if sanitized:  # The sanitizer reserves terabytes of addresses for itself.
        options = [os.environ.get("ASAN_OPTIONS", ""), "allocator_may_return_null=1", "max_allocation_size_mb=512"]
        environment["ASAN_OPTIONS"] = ":".join(filter(None, options))
        return Runner(python, timeout=3 * seconds, environment=environment)
    limited = ["sh", "-c", f'ulimit -d {_MOST_MEGABYTES * 1024} && exec "$@"', "sh", python]
    return Runner(limited, timeout=seconds, environment=environment)
