"""The long mode. Exit status: 0 nothing found, 1 faults or too many skipped graphs, 2 bad arguments, 3 no runtime."""

import argparse
import itertools
import sys
import time
from pathlib import Path

from ortpatch.audit.judge import checking_runner
from ortpatch.errors import InputError, OrtpatchError
from ortpatch.progress import Progress, say
from ortpatch.runtime import peers

from .campaign import MOST_SKIPPED, Campaign
from .patterns import PATTERNS

_BATCH = 200


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="ci/fuzz", description="Compares optimized and unoptimized random graphs.")
    parser.add_argument("--python", metavar="EXE", help="an interpreter with onnxruntime (default: the wheel in dist/)")
    parser.add_argument("--graphs", type=int, default=100_000, help="how many to compare (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pattern", nargs="+", choices=PATTERNS, default=list(PATTERNS), metavar="NAME")
    parser.add_argument("--output", type=Path, default=Path("reports/fuzz"), help="the folder for reproducers")
    arguments = parser.parse_args()
    if arguments.graphs < 1:
        parser.error("--graphs must be at least 1")
    try:
        arguments.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"cannot create {arguments.output}: {error.strerror}")
    return arguments


def _search(campaign: Campaign, arguments: argparse.Namespace) -> None:
    patterns = [name for name in arguments.pattern if PATTERNS[name].since <= campaign.newest_opset]
    if not patterns:
        raise InputError(
            f"these patterns need a newer opset than {campaign.newest_opset}, the last that the wheel loads"
        )
    shares = [name for name in patterns for _ in range(PATTERNS[name].share)]
    batch = min(_BATCH, max(10, arguments.graphs // len(shares)))
    saved: set[str] = set()
    with Progress("graphs") as progress:
        for index, pattern in enumerate(itertools.cycle(shares)):
            done = campaign.compared.total()
            if max(done, campaign.skipped.total()) >= arguments.graphs:
                return
            progress.update(done, arguments.graphs)
            campaign.run(pattern, batch, arguments.seed * 2**32 + index)
            for key in sorted(campaign.findings.keys() - saved):
                campaign.findings[key].save(arguments.output)
                saved.add(key)


def main() -> int:
    arguments = _arguments()
    start = time.monotonic()
    try:
        with checking_runner(arguments.python or peers.ours(), timeout=20) as runner:
            campaign = Campaign(runner)
            _search(campaign, arguments)
    except OrtpatchError as error:
        say(f"error: {error}")
        return error.exit_status
    for key, finding in sorted(campaign.findings.items()):
        print(f"{finding.count:5} {key}")
    compared, skipped = campaign.compared.total(), campaign.skipped.total()
    print(
        f"{compared} graphs compared and {skipped} skipped in {time.monotonic() - start:.0f} s; "
        f"{len(campaign.findings)} kinds of failure" + (f", saved in {arguments.output}" if campaign.findings else "")
    )
    for fault, count in campaign.known.most_common():
        print(f"{count} with a known fault: {fault}")
    for reason, count in campaign.skipped.most_common():
        print(f"{count} skipped: {reason}")
    if too_many := skipped > MOST_SKIPPED * (compared + skipped):
        print("too many graphs are skipped")
    return int(bool(campaign.findings) or too_many)


sys.exit(main())
