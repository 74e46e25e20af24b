"""Strings, sequences, empty tensors and outputs that are only passed on, in If, Loop and Scan."""

import numpy as np
import pytest

from support.classical import results
from support.graphs import parse
from support.operators import Call
from support.sessions import run


def test_loop_collects_strings() -> None:
    graph = """g (int64 n, string[2] x) => (string[?, 2] y) {
        y = Loop (n, "") <body = body (int64 i, bool go) => (bool on, string[2] item) {
            on = Identity (go)
            item = StringConcat (x, x)
        }>
    }"""
    words = ["short", "too long to be kept inside the string object"]
    (y,) = results(Call(parse(graph), {"n": np.array(3), "x": np.array(words, object)}))
    assert y.tolist() == [[word * 2 for word in words]] * 3


def test_loop_leaves_a_sequence_that_it_passes_on() -> None:
    graph = """g (int64 n, float[2] x) => (float[2] y) {
        items = SequenceConstruct (x, x, x)
        same = Loop (n, "", items) <body = body (int64 i, bool go, seq(float[2]) a) => (bool on, seq(float[2]) a) {
            on = Identity (go)
        }>
        length = SequenceLength (same)
        position = Sub (length, n)
        y = SequenceAt (items, position)
    }"""
    assert results(Call(parse(graph), {"n": np.array(2), "x": np.float32([1, 2])}))[0].tolist() == [1, 2]


def test_loop_with_outputs_left_out() -> None:
    graph = """g (int64 n, int64 x) => (int64[?] y) {
        unused, y = Loop (n, "", x) <body = f (int64 i, bool go, int64 a) => (bool on, int64 b, int64 c) {
            on = Identity (go)
            b = Add (a, a)
            c = Neg (a)
        }>
    }"""
    model = parse(graph)
    model.graph.node[0].output[0] = ""
    assert results(Call(model, {"n": np.array(3), "x": np.array(1)}))[0].tolist() == [-1, -2, -4]


def test_scan_of_empty_slices_along_another_axis() -> None:
    graph = """g (float[0, 2, 3] x) => (float[0, 3, 2] y) {
        y = Scan (x) <num_scan_inputs = 1, scan_input_axes = [2], scan_output_axes = [1],
            body = body (float[0, 2] a) => (float[0, 2] b) { b = Neg (a) }>
    }"""
    assert results(Call(parse(graph), {"x": np.ones((0, 2, 3), np.float32)}))[0].shape == (0, 3, 2)


@pytest.mark.parametrize("size", ["2", "?"])
@pytest.mark.parametrize(
    ("outputs", "nodes", "expected"),
    [
        ("ba", "", [[4, 5], [[7, 8], [0, 1], [2, 3]]]),
        ("cc", "c = Add (a, b)", [[13, 17], [[7, 9], [9, 12], [13, 17]]]),
    ],
)
def test_scan_outputs_that_are_inputs_or_repeated(size: str, outputs: str, nodes: str, expected: list[object]) -> None:
    row = f"float[{size}]"
    graph = f"""g ({row} s, float[3, {size}] x) => ({row} z, float[3, {size}] y) {{
        z, y = Scan (s, x) <num_scan_inputs = 1,
            body = f ({row} a, {row} b) => ({row} {outputs[0]}, {row} {outputs[1]}) {{ {nodes} }}>
    }}"""
    feeds = {"s": np.float32([7, 8]), "x": np.arange(6, dtype=np.float32).reshape(3, 2)}
    assert [each.tolist() for each in results(Call(parse(graph), feeds))] == expected


@pytest.mark.parametrize(
    ("kind", "operator"), [("float[2]", "Abs"), ("float[?]", "Abs"), ("seq(float[2])", "SequenceConstruct")]
)
def test_if_with_one_value_for_two_outputs(kind: str, operator: str) -> None:
    graph = f"""g (bool c, float[?] x) => ({kind} y, {kind} z) {{
        y, z = If (c) <then_branch = f () => ({kind} a, {kind} a) {{ a = {operator} (x) }},
            else_branch = h () => ({kind} b, {kind} b) {{ b = {operator} (x) }}>
    }}"""
    outputs = results(Call(parse(graph), {"c": np.array(True), "x": np.float32([7, 8])}))
    assert [np.ravel(each).tolist() for each in outputs] == [[7, 8], [7, 8]]


def test_loop_collects_the_iteration_number() -> None:
    graph = 'g (int64 n) => (int64[?] y) { y = Loop (n, "") <body = f (int64 i, bool go) => (bool go, int64 i) {}> }'
    assert results(Call(parse(graph), {"n": np.array(3)}))[0].tolist() == [0, 1, 2]


def test_a_branch_that_folds_to_a_constant() -> None:
    branch = """() => (float[?] out) {
        inner = If (no) <then_branch = t () => (float[?] a) { a = Neg (x) },
                         else_branch = e () => (float[?] b) { b = Identity (k) }>
        out = Identity (inner)
    }"""
    graph = f"""g (bool c, float[n] x) => (float[?] y) {{
        y = If (c) <then_branch = f {branch}, else_branch = h {branch}>
    }}"""
    model = parse(graph, no=np.False_, k=np.float32([1, 2, 3]))
    np.testing.assert_array_equal(run(model, {"c": np.array(True), "x": np.float32([7, 8])})[0], [1, 2, 3])


def test_a_branch_gives_the_shape_that_it_computes() -> None:
    graph = """g (bool c, float[?] x) => (float[?] y) {
        y = If (c) <then_branch = f () => (float[3] a) { a = Neg (x) },
                    else_branch = h () => (float[?] b) { b = Abs (x) }>
    }"""
    assert run(parse(graph), {"c": np.array(True), "x": np.float32([7, 8])})[0].tolist() == [-7, -8]


@pytest.mark.parametrize(("axis", "shape"), [(0, (0, 2)), (1, (2, 0)), (-1, (2, 0))])
@pytest.mark.parametrize(("kind", "state"), [("float", np.float32([7, 8])), ("string", np.array(["a", "b"], object))])
def test_scan_without_steps(kind, state, axis, shape) -> None:
    row = f"{kind}[2]"
    graph = f"""g ({row} s, {kind}[N, 2] x) => ({row} z, {kind}[?, ?] y) {{
        z, y = Scan (s, x) <num_scan_inputs = 1, scan_output_axes = [{axis}],
            body = f ({row} a, {row} b) => ({row} c, {row} d) {{ c = Identity (b) d = Identity (a) }}>
    }}"""
    last, collected = results(Call(parse(graph), {"s": state, "x": np.empty((0, 2), state.dtype)}))
    assert (last.tolist(), collected.shape) == (state.tolist(), shape)


@pytest.mark.parametrize(("batch", "steps"), [(3, 0), (0, 4), (0, 0)])
def test_batched_scan_without_steps(batch, steps) -> None:
    graph = """g (float[B, 2] s, float[B, N, 2] x) => (float[B, 2] z, float[B, N, 2] y) {
        z, y = Scan ("", s, x) <num_scan_inputs = 1,
            body = f (float[2] a, float[2] b) => (float[2] c, float[2] d) { c = Add (a, b) d = Neg (b) }>
    }"""
    state, x = np.full((batch, 2), 7, np.float32), np.ones((batch, steps, 2), np.float32)
    last, collected = results(Call(parse(graph, 8), {"s": state, "x": x}))
    np.testing.assert_array_equal(last, state, strict=True)
    assert collected.shape == x.shape
