"""If, Loop, Scan and SequenceMap. Their bodies only pass values on, so that every type goes through."""

from typing import Any

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper, numpy_helper

from ortpatch.runtime.child import narrow

from ..draft import Draft
from ..model import type_proto
from . import recipe

_WHY = "onnx.reference lacks axes, directions and bodies that never run"


def _body(inputs: dict[str, Any], outputs: list[str], *, copies: bool = True) -> GraphProto:
    """Each output is a copy of the input of that name, or else that input itself."""
    names = [f"out{index}" for index in range(len(outputs))] if copies else outputs
    nodes = [helper.make_node("Identity", [old], [new]) for old, new in zip(outputs, names, strict=True) if copies]
    declared = [ValueInfoProto(name=name, type=kind) for name, kind in inputs.items()]
    results = [ValueInfoProto(name=new, type=inputs[old]) for old, new in zip(outputs, names, strict=True)]
    return helper.make_graph(nodes, "body", declared, results)


def _tensor_kind(n: Draft) -> str:
    return n.type("V").replace("optional(", "").replace("seq(", "").rstrip(")") + ")"


@recipe("If")
def branch(n: Draft) -> None:
    n.give(0, np.full(n.pick((), (1,)), n.chance()))
    n.outputs = [True] * n.integer(1, 2)
    results, same = {}, n.shape(most=50)  # Before revision 11, both branches give one shape.
    for name in ("else_branch", "then_branch"):
        results[name] = tuple(n.array(n.dtype("V"), same if n.version < 11 else n.shape(most=50)) for _ in n.outputs)
        weights = [numpy_helper.from_array(value, f"{name}{index}") for index, value in enumerate(results[name])]
        nodes = [helper.make_node("Identity", [weight.name], [f"{weight.name}_out"]) for weight in weights]
        outputs = [ValueInfoProto(name=node.output[0], type=type_proto(_tensor_kind(n))) for node in nodes]
        n.set(**{name: helper.make_graph(nodes, name, [], outputs, weights)})
    n.exact()
    n.expect(lambda condition: results["then_branch" if condition else "else_branch"], _WHY)


@recipe("Loop")
def loop(n: Draft) -> None:
    """Two states change places in each round, and the first is collected. Beside sequences, the round is."""
    count, shape, kind = int(n.give("M", n.integer(0, 4))), n.shape(most=50), _tensor_kind(n)
    in_sequences = "seq" in n.type("V")
    identity_takes_it = not in_sequences or (n.opset >= 14 and not narrow.of(n.dtype("V")))
    if n.chance() and not n.give("cond", n.chance(0.8)):
        count = 0
    kind = f"seq({kind})" if in_sequences else kind
    for index in (2, 3):
        arrays = [n.array(n.dtype("V"), shape) for _ in range(n.integer(1, 3))]
        n.give(index, arrays if in_sequences else arrays[0], kind=kind)
    state = type_proto(kind, shape)
    inputs = {"i": type_proto("tensor(int64)", ()), "go": type_proto("tensor(bool)", ()), "a": state, "b": state}
    n.set(
        body=_body(inputs, ["go", "b", "a", "i" if in_sequences else "a"], copies=identity_takes_it and n.chance(0.7))
    )
    n.outputs = [True] * 3
    n.spare("M", reason="a loop may run for ever")
    n.exact()

    def run(_count: Any, _condition: Any, *states: Any) -> tuple[Any, ...]:
        rounds = np.arange(count)
        return states[count % 2], states[1 - count % 2], rounds if in_sequences else np.stack(states)[rounds % 2]

    n.expect(run, _WHY)


@recipe("Scan")
def scan(n: Draft) -> None:
    """The state is the last slice, and the slices are collected."""
    shape, steps, kind = n.shape(0, 3, most=50), n.size(most=9), _tensor_kind(n)
    batched = n.version == 8  # That revision has a batch axis in front, and lengths as its first input.
    read, write = (n.axis(len(shape) + 1) if not batched and n.chance() else 0 for _ in range(2))
    backwards, reversed_output = n.chance(), not batched and n.chance()
    slices = np.moveaxis(n.array(n.dtype("V"), (steps, *shape)), 0, read)
    first = n.array(slices.dtype, shape)
    for index, value in enumerate([first, slices]):
        n.give(index + batched, value[None] if batched else value, kind=kind)
    state = type_proto(kind, shape)
    n.set(body=_body({"state": state, "slice": state}, ["slice", "slice"], copies=n.chance(0.7)), num_scan_inputs=1)
    n.set(directions=[backwards], scan_input_directions=[backwards], scan_output_directions=[reversed_output])
    n.set(scan_input_axes=[read] if read else None, scan_output_axes=[write] if write else None)
    n.outputs = [True] * 2
    n.exact()
    seen = np.moveaxis(slices, read, 0)[:: -1 if backwards else 1]
    results = seen[-1, ...] if steps else first, np.moveaxis(seen[:: -1 if reversed_output else 1], 0, write)
    n.expect(lambda *_: tuple(result[None] if batched else result for result in results), _WHY)


@recipe("SequenceMap")
def sequence_map(n: Draft) -> None:
    n.give(0, [n.array(n.dtype(0), n.shape(most=50)) for _ in range(n.integer(0, 3))])
    n.set(body=_body({"item": type_proto(n.type(0)[len("seq(") : -1])}, ["item"]))
    n.exact()
    n.expect(lambda items, _: items, _WHY)
