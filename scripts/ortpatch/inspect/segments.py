"""The runs of nodes that stay on one processor, and the tensors that cross between them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from ortpatch.inspect.placement import Placement
from ortpatch.inspect.tensors import Tensors


@dataclass(frozen=True)
class Segment:
    number: int
    device: str  # npu or cpu
    nodes: list[Placement]


@dataclass(frozen=True)
class HandOff:
    """A tensor crosses once, however many nodes read it on the other side."""

    tensor: str
    bytes: int | None
    source: int
    destination: int
    to: str
    producer: str
    consumer: str


def _stages(sources: dict[int, list[int]], on_npu: dict[int, bool], npu_first: bool) -> dict[int, int]:
    """Stages alternate between the processors. Each node takes the earliest one of its own that has its inputs."""
    stages: dict[int, int] = {}
    for index, before in sources.items():
        stage = max((stages[source] for source in before), default=0)
        stages[index] = stage + ((stage % 2 == 0) != (on_npu[index] == npu_first))
    return stages


def split(placements: Sequence[Placement], tensors: Tensors) -> tuple[list[Segment], list[HandOff]]:
    """Only what is known to run on the NPU is counted there. Folded nodes are nowhere."""
    makers: dict[str, int] = {}
    originals: dict[str, str] = {}  # For the output of a dropped node, the tensor that its readers get instead.
    reads: dict[int, list[str]] = {}
    sources: dict[int, list[int]] = {}
    for index, node in enumerate(tensors.nodes):
        made = [name for name in node.output if name and not tensors.is_constant(name)]
        reads[index] = [originals.get(name, name) for name in tensors.reads[index]]
        if made and reads[index] and placements[index].folded:
            originals[made[0]] = reads[index][0]
        elif made:
            sources[index] = [makers[name] for name in reads[index] if name in makers]
            makers.update(dict.fromkeys(made, index))
    on_npu = {index: placements[index].place == "npu" for index in sources}
    stages = min((_stages(sources, on_npu, first) for first in (True, False)), key=lambda s: len(set(s.values())))
    members = defaultdict(list)
    for index, stage in stages.items():
        members[stage].append(index)

    segments, numbers = [], {}
    crossings: dict[str, HandOff] = {}
    for number, stage in enumerate(sorted(members), 1):
        device = "npu" if on_npu[members[stage][0]] else "cpu"
        segments.append(Segment(number, device, [placements[index] for index in members[stage]]))
        numbers[stage] = number
        for index in members[stage]:
            for name in reads[index]:
                maker = makers.get(name, index)
                if on_npu[maker] != on_npu[index] and name not in crossings and stages[maker] in numbers:
                    ends = placements[maker].node, placements[index].node
                    crossings[name] = HandOff(name, tensors.size(name), numbers[stages[maker]], number, device, *ends)
    return segments, sorted(crossings.values(), key=lambda each: (each.bytes is None, -(each.bytes or 0)))
