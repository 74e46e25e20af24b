"""Whether a wheel loads a node. The steps are the session's: the schema, then a kernel, then a function body."""

from collections.abc import Collection, Iterator, Sequence

import onnx

from ortpatch.inspect.tensors import Tensors
from ortpatch.inspect.wheels import nodes
from ortpatch.inspect.wheels.nodes import Argument
from ortpatch.inspect.wheels.wheel import Wheel
from ortpatch.models import graphs
from ortpatch.runtime.surface import Kernel, Schema

_LOADS = "cpu", ""


def _plain(kind: str | None) -> str:
    return kind[len("tensor(") : -1] if kind and kind.startswith("tensor(") else str(kind)


def _unfit(kernel: Kernel, given: Sequence[Argument], widened: Collection[str] = ()) -> list[Argument]:
    """For each constraint that the kernel states, ORT looks at the first argument that has it."""
    found = []
    for key, kinds in kernel.types.items():
        first = next((each for each in given if key in (each.variable, each.parameter)), None)
        if first and first.type:
            kind = "tensor(float)" if first.type in widened else first.type
            found += [first] * (kind not in map(str.lower, kinds))
    return found


class Judge:
    def __init__(self, wheel: Wheel) -> None:
        self._wheel = wheel

    def classify(self, node: onnx.NodeProto, tensors: Tensors) -> tuple[str, str]:
        """A class and the reason. Nodes must come in their graph's order, as each types its outputs for the next."""
        domain = "" if node.domain in graphs.STANDARD else node.domain
        name = domain or "ai.onnx"
        if not (revisions := self._wheel.revisions(domain, node.op_type)):
            hint = "" if name in self._wheel.opsets else "; it needs a custom-operator library"
            return "fails", f"the wheel has no such operator{hint}"
        # The session supplies a domain that the model does not import. An opset that is too new is reported once.
        highest = self._wheel.opsets.get(name, revisions[-1].revision)
        opset = min(tensors.opsets.get(name, highest), highest)
        if not (schema := self._wheel.schema(domain, node.op_type, opset)):
            return "fails", f"it comes with opset {revisions[0].revision}"
        nodes.type_outputs(node, schema, tensors)
        given = list(nodes.arguments(node, schema, tensors))
        if breaches := list(dict.fromkeys(self._breaches(node, schema, given))):
            return "fails", "; ".join(breaches)
        if graphs.operator(node) == "Constant":  # It becomes an initializer.
            return _LOADS
        if not (lack := self._lack(schema, given)):
            if any(each.is_input and not each.type and not each.variable.startswith("map") for each in given):
                return "unknown", "the type of an input could not be inferred"
            return _LOADS
        return self._by_body(node, opset, tensors, lack) if schema.has_function_body() else ("fails", lack)

    def _breaches(self, node: onnx.NodeProto, schema: Schema, given: Sequence[Argument]) -> Iterator[str]:
        signature = self._wheel.signature(schema)
        if signature.deprecated:
            yield f"it is deprecated at opset {schema.revision}"
            return
        counts = ("inputs", node.input, signature.input_count), ("outputs", node.output, signature.output_count)
        for side, names, (least, most) in counts:
            if not least <= len(names) <= most:
                limit = f"at least {least}" if len(names) < least else f"at most {most}"
                yield f"the wheel takes {limit} {side}, not {len(names)}"
                return
        for each in node.attribute:
            if each.name not in signature.attribute_types:
                if not signature.any_attribute and not str(each.name).startswith("__"):
                    yield f"the wheel does not know the attribute {each.name}"
            elif each.type and each.type != signature.attribute_types[each.name]:
                yield f"the attribute {each.name} has the wrong type"
        present = {each.name: each.i for each in node.attribute}
        for values in self._wheel.refused.get(graphs.operator(node), ()):
            if values.items() <= present.items():
                yield "the wheel refuses " + " with ".join(f"{name}={value}" for name, value in values.items())
        yield from (f"the attribute {name} is missing" for name in signature.required if name not in present)
        bound: dict[str, Argument] = {}
        for argument in given:
            if argument.type and argument.type not in nodes.allowed(schema, argument.variable):
                yield f"the wheel's schema does not take {_plain(argument.type)} for {argument.parameter}"
            # The values of an If, a Loop or a Scan share a variable, but not a type.
            elif argument.type and not any(graphs.subgraphs(node)):
                first = bound.setdefault(argument.variable, argument)
                if first.type != argument.type and first.parameter != argument.parameter:
                    yield f"{first.parameter} is {_plain(first.type)}, so {argument.parameter} must be too"

    def _lack(self, schema: Schema, given: Sequence[Argument]) -> str | None:
        """Why no kernel serves the node."""
        if not (kernels := self._wheel.kernels(schema)):
            return f"the wheel has no CPU kernel for its revision {schema.revision}"
        widened = {each.type for each in given if each.is_input and each.type} & {*self._wheel.widened}
        if any(not _unfit(kernel, given) or not _unfit(kernel, given, widened) for kernel in kernels):
            return None
        nearest = min((_unfit(kernel, given) for kernel in kernels), key=len)
        return "the wheel has no CPU kernel for " + " and ".join(f"{_plain(a.type)} {a.parameter}" for a in nearest)

    def _by_body(self, node: onnx.NodeProto, opset: int, tensors: Tensors, lack: str) -> tuple[str, str]:
        version, dependent = nodes.body_opset(node, opset)
        if version is None:
            return "fails", lack
        if not (body := nodes.body(node, opset, tensors)):
            return "unknown", f"{lack}, and its function body could not be expanded"
        # A stock wheel does not take a fixed body if one of its operators has been revised since it was written.
        for inner in [] if dependent or self._wheel.is_ours else body.nodes:
            if (schema := self._wheel.schema("", inner.op_type, opset)) and schema.revision > version:
                return "fails", f"{lack}, and its function body is for opset {version}"
        verdicts = [(inner, *self.classify(inner, body)) for inner in body.nodes]
        for worst in "fails", "unknown":
            for inner, place, why in verdicts:
                if place == worst:
                    return place, f"it runs by its function body, and for the {inner.op_type} there, {why}"
        return _LOADS
