"""Names the pass at fault, and the session option that avoids it."""

import bisect
import functools
import json
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass

from ortpatch.audit import passes
from ortpatch.runtime.runner import Level, Options

_LEVELS: dict[Level, str] = {"extended": "ORT_ENABLE_EXTENDED", "basic": "ORT_ENABLE_BASIC", "none": "ORT_DISABLE_ALL"}
# Rules that are newer than our list can still be turned off, with all the others of their level.
_RULE_SETS = ("Level1_RuleBasedTransformer", "Level2_RuleBasedTransformer")
# These often bring about the pattern that another pass then gets wrong.
_PREPARING = ("EliminateIdentity", "CastElimination", "ConstantSharing", "ConstantFolding")


@dataclass(frozen=True)
class Blame:
    optimizer: str | None
    avoid: Options | None  # Options under which the model was seen to be right.

    def workaround(self) -> str | None:
        """As Python."""
        if self.avoid is None:
            return None
        if self.avoid.disabled:
            return f"onnxruntime.InferenceSession(model, disabled_optimizers={json.dumps(list(self.avoid.disabled))})"
        level = _LEVELS[self.avoid.level]
        return f"session_options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.{level}"


def _culprit(names: Sequence[str], fails_with: Callable[[Sequence[str]], bool]) -> str:
    """Of the fewest passes that bring the fault about together, the one that acts last."""
    needed: list[str] = []
    end = len(names)
    while end and not fails_with(needed):
        end = bisect.bisect_left(range(end - 1), True, key=lambda last: fails_with([*names[: last + 1], *needed]))
        needed.append(names[end])
    return next((name for name in needed if name not in _PREPARING), needed[0])


def blame(names: Sequence[str], is_fault: Callable[[Options], bool], idle: Collection[str] = ()) -> Blame:
    """For a model that is wrong with all of the passes `names`, of which `idle` seemed to change nothing."""

    @functools.cache
    def fails_without(disabled: frozenset[str]) -> bool:
        return not disabled or is_fault(Options(disabled=sorted(disabled)))

    def fails_with(enabled: Sequence[str]) -> bool:
        return fails_without(frozenset(names) - set(enabled))

    if fails_with(()):
        for rules in _RULE_SETS:
            if not fails_without(frozenset([rules])):
                return Blame(rules, Options(disabled=[rules]))
        for level in _LEVELS:
            if not is_fault(Options(level)):
                return Blame(None, Options(level))
        return Blame(passes.CAST_MERGER, None)  # The baseline differs from that last run only in keeping Casts apart.

    # Fewer suspects take fewer loads, and a fault that comes and goes cannot lead the search to an idle pass.
    active = [name for name in names if name not in idle]
    culprits = [_culprit(active if fails_with(active) else names, fails_with)]
    # With one pass off, another may take the same pattern and make the same mistake.
    while fails_without(frozenset(culprits)):
        culprits.append(_culprit([name for name in names if name not in culprits], fails_with))
    for name in culprits[:-1]:
        if not fails_without(frozenset(culprits) - {name}):
            culprits.remove(name)
    return Blame(passes.class_name(culprits[0]), Options(disabled=culprits))
