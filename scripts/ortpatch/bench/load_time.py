"""Times the loading of large graphs of several kinds, at one size and at ten times that. It needs an idle machine.

Exit status: 0 ten times the nodes cost at most fifteen times the time, 1 they cost more, 2 bad arguments, 3 a wheel
cannot be had or a model does not load.
"""

import argparse
import sys
from pathlib import Path

from ortpatch.bench.large_graphs import KINDS
from ortpatch.errors import OrtpatchError
from ortpatch.interrupts import signals_as_interrupt
from ortpatch.progress import say
from ortpatch.runtime import peers
from ortpatch.runtime.runner import Failure, Runner
from ortpatch.tables import markdown_head, markdown_line

LIMIT = 15


def _seconds(runner: Runner, kind: str, nodes: int, repeats: int) -> float:
    model = KINDS[kind](nodes).SerializeToString()
    times = []
    for _ in range(repeats):
        with runner.load(model) as session:
            times.append(session.load_seconds)
    return min(times)


@signals_as_interrupt()
def main() -> int:
    parser = argparse.ArgumentParser(prog="ci/load-time", description=__doc__)
    parser.add_argument("--python", type=Path, metavar="EXE", help="has the wheel (default: the one in dist/)")
    parser.add_argument("--kind", action="append", choices=KINDS, help="time only this kind; may be repeated")
    parser.add_argument("--nodes", type=int, default=3000, help="the smaller size (default: %(default)s)")
    parser.add_argument("--repeats", type=int, default=3, help="loads of which the best counts (default: %(default)s)")
    arguments = parser.parse_args()
    if arguments.nodes < 1 or arguments.repeats < 1:
        parser.error("--nodes and --repeats must be positive")
    sizes, worst = (arguments.nodes, 10 * arguments.nodes), 0.0
    try:
        with Runner(arguments.python or peers.ours(), timeout=900) as runner:
            print(markdown_head(["kind", *(f"{nodes:,} nodes" for nodes in sizes), "ratio"]))
            for kind in arguments.kind or KINDS:
                small, large = (_seconds(runner, kind, nodes, arguments.repeats) for nodes in sizes)
                print(markdown_line([kind, f"{small:.2f} s", f"{large:.2f} s", f"{large / small:.1f}"]), flush=True)
                worst = max(worst, large / small)
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status
    except Failure as failure:
        say(f"error: {failure.message}")
        return 3
    return int(worst > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
