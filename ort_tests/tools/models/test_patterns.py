"""The search behind GraphPattern."""

import itertools

import onnx
import onnx_graphsurgeon as gs
import pytest

from ortpatch.plugin.patterns import match_all

BRANCHES = "a = Sub(c, u)", "b = Sub(c, v)", "r = Relu(b)"
ORDERS = [order for order in itertools.permutations(range(3)) if order.index(1) < order.index(2)]
PLUGIN = """
    import onnx_graphsurgeon as gs

    def get_matching_subgraphs(graph):
        p = gs.GraphPattern()
        x, u, v = p.variable(), p.variable(), p.variable()
        c = p.add("clip", "Clip", inputs=[x])
        {}
        p.set_output_tensors([p.add("mul", "Mul", inputs=[a, r])])
        return [
            dict(inputs=[t.name for t in m.inputs], outputs=[t.name for t in m.outputs]) for m in p.match_all(graph)
        ]
"""
DECLARED = (
    'a = p.add("a", "Sub", inputs=[c, u])',
    'b = p.add("b", "Sub", inputs=[c, v])',
    'r = p.add("r", "Relu", inputs=[b])',
)


@pytest.mark.parametrize("in_model", ORDERS)
@pytest.mark.parametrize("in_pattern", ORDERS)
def test_a_fork_that_joins_matches_in_any_order(ortpatch, save, plugin, in_model, in_pattern):
    nodes = " ".join(BRANCHES[index] for index in in_model)
    save(f"g (float[4] x, float[4] u, float[4] v) => (float[4] y) {{ c = Clip(x) {nodes} y = Mul(a, r) }}")
    plugin("fork", PLUGIN.format("; ".join(DECLARED[index] for index in in_pattern)))
    for action in "match", "replace":
        assert ortpatch("plugin", action, "model.onnx", "--plugin-dir", "plugins").status == 0
    (node,) = onnx.load("replaced.onnx").graph.node
    assert (node.op_type, node.input, node.output) == ("Fused", ["x", "u", "v"], ["y"])


def graph(nodes, outputs=""):
    text = f"g (float x, float u) => (float y{outputs}) <float k = {{1}}, float l = {{2}}> {{ {nodes} }}"
    return gs.import_onnx(onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> {text}'))


def fork(check=None):
    pattern = gs.GraphPattern()
    top = pattern.add("top", "Abs", inputs=[pattern.variable()])
    left = pattern.add("left", "Add", inputs=[top, pattern.constant("k")], check_func=check)
    right = pattern.add("right", "Add", inputs=[top, pattern.constant("l")])
    pattern.set_output_tensors([pattern.add("join", "Div", inputs=[left, right])])
    return pattern


FORK = "t = Abs(x) b = Add(t, l) a = Add(t, k) y = Div(a, b)"


def test_a_match_names_its_nodes_and_constants():
    (match,) = match_all(fork(), graph(FORK))
    assert [match.get(name).outputs[0].name for name in ("top", "left", "right", "join")] == ["t", "a", "b", "y"]
    assert {name: tensor.name for name, tensor in match.constants.items()} == {"k": "k", "l": "l"}


@pytest.mark.parametrize(
    ("nodes", "outputs"),
    [
        (f"{FORK} n = Neg(t)", ""),
        (FORK, ", float a"),
        (FORK.replace("(t, l)", "(t, u)"), ""),
        (FORK.replace("(t, l)", "(l, t)"), ""),
        (FORK.replace("b = Add(t, l)", "o = Abs(u) b = Add(o, l)"), ""),
        ("t = Abs(x) a = Add(t, k) y = Div(a, a)", ""),
    ],
)
def test_near_misses_do_not_match(nodes, outputs):
    assert match_all(fork(), graph(nodes, outputs)) == []


@pytest.mark.parametrize(("name", "count"), [("k", 1), ("l", 0)])
def test_a_check_is_asked(name, count):
    assert len(match_all(fork(lambda node: node.inputs[1].name == name), graph(FORK))) == count


def test_subpatterns_may_be_the_branches():
    pattern = gs.GraphPattern()
    x = pattern.variable()
    branches = [pattern.add(name, fork(), inputs=[x]) for name in ("one", "two")]
    pattern.set_output_tensors([pattern.add("sum", "Sub", inputs=branches)])
    nodes = "t = Abs(x) b = Add(t, l) a = Add(t, k) p = Div(a, b) s = Abs(x) c = Add(s, l) d = Add(s, k) q = Div(c, d)"
    (match,) = match_all(pattern, graph(f"{nodes} y = Sub(q, p)"))
    assert [(match.get(name).outputs[0].name, match.get(name).constants["k"].name) for name in ("one", "two")] == [
        ("q", "l"),
        ("p", "k"),
    ]


def test_many_like_branches_are_not_tried_in_every_order():
    asked = []
    pattern = gs.GraphPattern()
    top = pattern.add("top", "Abs", inputs=[pattern.variable()])
    heads = [pattern.add(f"h{n}", "Neg", lambda node: not asked.append(node), [top]) for n in range(8)]
    pattern.set_output_tensors([pattern.add("join", "Sum", inputs=heads[::-1])])
    nodes = " ".join(f"h{n} = Neg(t)" for n in range(8))
    assert len(match_all(pattern, graph(f"t = Abs(x) {nodes} y = Sum(h0, h1, h2, h3, h4, h5, h6, h7)"))) == 1
    assert len(asked) <= 16
