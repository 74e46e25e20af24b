"""The contract of `polygraphy plugin`, and each of that tool's faults."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import yaml
from onnx.reference import ReferenceEvaluator

import ortpatch as package

# In the manner of the published plugins.
DIFFERENCE = """
    from polygraphy import mod
    gs = mod.lazy_import("onnx_graphsurgeon>=0.5.0")

    def get_matching_subgraphs(graph):
        pattern = gs.GraphPattern()
        first, second = pattern.variable(), pattern.variable()
        difference = pattern.add("sub", "Sub", inputs=[first, second])
        pattern.set_output_tensors([pattern.add("leaky", "LeakyRelu", inputs=[difference])])
        return [
            {
                "inputs": list(set([tensor.name for tensor in match.inputs])),
                "outputs": list({tensor.name for tensor in match.outputs}),
                "attributes": {"slope": match.get("leaky").attrs["alpha"]},
            }
            for match in pattern.match_all(graph)
        ]
"""
TWICE = """
    import onnx_graphsurgeon as gs

    def get_matching_subgraphs(graph):
        pattern = gs.GraphPattern()
        inner = pattern.add("first", "Neg", inputs=[pattern.variable()])
        pattern.set_output_tensors([pattern.add("second", "Neg", inputs=[inner])])
        return [{"inputs": [m.inputs[0].name], "outputs": [m.outputs[0].name]} for m in pattern.match_all(graph)]
"""
# It unhooks every reader of the inputs, as hooks modelled on Polygraphy's default do.
EAGER_HOOK = """
    import numpy as np

    def replace_with_plugin(graph, input_tensors, output_tensors, attrs, op):
        for tensor in input_tensors:
            tensor.outputs.clear()
        for tensor in output_tensors:
            tensor.inputs.clear()
        one = gs.Constant("one", np.ones(1, np.float32))
        made = graph.layer(op="Mul", inputs=[*input_tensors, one], outputs=output_tensors)
        graph.cleanup().toposort()
        return made
"""
BYPASS_HOOK = """
    def replace_with_plugin(graph, input_tensors, output_tensors, attrs, op):
        for reader in list(output_tensors[0].outputs):
            reader.inputs = [input_tensors[0] if each is output_tensors[0] else each for each in reader.inputs]
        return True
"""
PAIR = "d = Sub(z, x)  y = LeakyRelu <alpha = 0.5> (d)"
SIGNATURE = "g (float[4] x, float[4] z) => (float[4] y)"
X = {"x": np.array([-2, -1, 1, 2], np.float32), "z": np.arange(4, dtype=np.float32)}


@pytest.fixture
def run(ortpatch):
    def run(action, *words, status=0, model="model.onnx"):
        done = ortpatch("plugin", action, model, "--plugin-dir", "plugins", *words)
        assert done.status == status, done.err
        assert not (status and Path("replaced.onnx").exists())
        return done

    return run


@pytest.fixture
def replaced(run):
    def both():
        run("match")
        run("replace")
        onnx.checker.check_model("replaced.onnx", full_check=True)
        return onnx.load("replaced.onnx", load_external_data=False)

    return both


def ops(graph):
    return [node.op_type for node in graph.node]


def edit(old, new):
    text = Path("config.yaml").read_text()
    assert old in text
    Path("config.yaml").write_text(text.replace(old, new))


def assert_same_result(feeds):
    before, after = (ReferenceEvaluator(name).run(None, feeds) for name in ("model.onnx", "replaced.onnx"))
    np.testing.assert_array_equal(before, after)


def test_match_list_and_replace(run, replaced, save, plugin):
    save(f"{SIGNATURE} {{ {PAIR} }}")
    plugin("difference", DIFFERENCE)
    plugin("twice", TWICE)
    assert run("list").out.endswith("[I] {'difference': 1, 'twice': 0}\n")
    assert run("list", "--exclude", "difference").out.endswith("[I] {'twice': 0}\n")
    assert not run("list", "-q", "--shape-inference", "--seed", "1").out
    assert sorted(path.name for path in Path().rglob("*.*")) == ["model.onnx", "pattern.py", "pattern.py"]

    (node,) = replaced().graph.node
    (document,) = yaml.safe_load_all(Path("config.yaml").read_text())
    assert (document["name"], document["op"]) == ("difference", "Fused")
    assert document["instances"] == [{"inputs": ["z", "x"], "outputs": ["y"], "attributes": {"slope": 0.5}}]
    assert (node.op_type, node.domain, node.input, node.attribute[0].f) == ("Fused", "trt.plugins", ["z", "x"], 0.5)


def test_no_match_is_an_empty_config(replaced, save, plugin):
    model = save(f"{SIGNATURE} {{ {PAIR} }}")
    plugin("twice", TWICE)
    assert replaced() == model
    assert not Path("config.yaml").read_text()


def test_a_config_of_polygraphys_as_a_user_edited_it(run, save, plugin):
    save(f"{SIGNATURE} {{ {PAIR} }}")
    plugin("folder", DIFFERENCE, name="difference", domain="my.ops")
    text = "name: difference\nop: Fused\ninstances:\n"
    text += "- inputs:\n  - x\n  - z\n  outputs:\n  - y\n  attributes:\n    slope: 2\n"
    Path("config.yaml").write_bytes(f"{text}    tiny: 1e-5\n---\n".replace("\n", "\r\n").encode("utf-8-sig"))
    assert "using the config's" in run("replace").err
    model = onnx.load("replaced.onnx")
    (node,) = model.graph.node
    assert (node.domain, model.opset_import[-1].domain, node.input) == ("my.ops", "my.ops", ["x", "z"])
    assert [each.f for each in node.attribute] == [2, np.float32(1e-5)]


def test_the_output_does_not_depend_on_the_hash_seed(save, plugin):
    chain = " ".join(f"d{n} = Sub(t{n}, x)  t{n + 1} = LeakyRelu <alpha = 0.5> (d{n})" for n in range(12))
    save(f"g (float[4] x, float[4] t0) => (float[4] t12) {{ {chain} }}")
    plugin("difference", DIFFERENCE)
    code = "from ortpatch.cli import main\n"
    code += "for a in 'match', 'replace': main(['plugin', a, 'model.onnx', '--plugin-dir=plugins'])"
    results = set()
    for seed in "1", "2":
        environment = {**os.environ, "PYTHONHASHSEED": seed, "PYTHONPATH": str(Path(package.__file__).parents[1])}
        subprocess.run([sys.executable, "-c", code], env=environment, check=True, capture_output=True)
        results.add((Path("config.yaml").read_bytes(), Path("replaced.onnx").read_bytes()))
    assert len(results) == 1
    assert [node.input for node in onnx.load("replaced.onnx").graph.node] == [[f"t{n}", "x"] for n in range(12)]


@pytest.mark.parametrize("hook", ["", EAGER_HOOK])
def test_a_bystander_keeps_its_input(replaced, save, plugin, hook):
    save(f"{SIGNATURE} {{ a = Neg(x)  b = Neg(a)  c = Abs(x)  d = Neg(c)  e = Neg(d)  y = Sum(b, e, z) }}")
    plugin("twice", TWICE, hook, op="Identity")
    assert ops(replaced().graph) == [op := "Mul" if hook else "Identity", "Abs", op, "Sum"]
    assert_same_result(X)


def test_instances_may_share_an_input(replaced, save, plugin):
    save(f"{SIGNATURE} {{ a = Neg(x)  b = Neg(a)  c = Neg(x)  d = Neg(c)  y = Sum(b, d, z) }}")
    plugin("twice", TWICE, EAGER_HOOK)
    assert [node.input[0] for node in replaced().graph.node] == ["x", "x", "b"]
    assert_same_result(X)


def test_overlaps(run, replaced, save, plugin):
    save(f"{SIGNATURE} {{ a = Neg(x)  b = Neg(a)  y = Neg(b) }}")
    plugin("twice", TWICE, op="Identity")
    assert "overlaps" in run("match").err
    edit("#- ", "- ")
    assert (
        "config.yaml:9: cannot replace ['a'] -> ['y']: it overlaps the instance on line 7"
        in run("replace", status=2).err
    )
    assert ops(replaced().graph) == ["Identity", "Neg"]


def test_hooks_that_route_around_neighbouring_instances(run, save, plugin):
    save(f"{SIGNATURE} {{ a = Neg(x)  b = Neg(a)  c = Neg(b)  d = Neg(c)  y = Add(d, z) }}")
    plugin("twice", TWICE, BYPASS_HOOK)
    run("match")
    run("replace")
    assert [(node.op_type, node.input) for node in onnx.load("replaced.onnx").graph.node] == [("Add", ["x", "z"])]


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("d = Add(z, x)  y = LeakyRelu <alpha = 0.5> (d)", "does not match there"),
        ("d = Sub(z, x)  y = LeakyRelu <alpha = 0.25> (d)", "the model has changed"),
        ("d = Sub(z, x)  e = LeakyRelu <alpha = 0.5> (d)  y = Abs(e)", "does not match there"),
        ("d = Sub(z, x)  y = LeakyRelu <alpha = 0.5> (d)  e = Abs(d)", "'d' is also read by Abs"),
    ],
)
def test_a_stale_config_is_refused(run, save, plugin, nodes, message):
    save(f"{SIGNATURE} {{ {PAIR} }}")
    plugin("difference", DIFFERENCE)
    run("match")
    save(f"{SIGNATURE} {{ {nodes} }}")
    error = run("replace", status=2).err
    assert "config.yaml:7:" in error
    assert message in error


def test_a_trusted_config_needs_no_match(run, save, plugin):
    save(f"{SIGNATURE} {{ y = Add(x, z) }}")
    plugin("twice", TWICE)
    Path("config.yaml").write_text("name: twice\nop: Sum\ninstances: [{inputs: [x, z], outputs: [y]}]")
    run("replace", status=2)
    assert "the plugin's op is 'Fused'; using 'Sum'" in run("replace", "--trust-config").err
    assert ops(onnx.load("replaced.onnx").graph) == ["Sum"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[z, x]", "[z, gone]", ":7: cannot replace ['z', 'gone'] -> ['y']: the model has no tensor 'gone'"),
        ("[z, x]", "[z]", "depend on 'x'"),
        ("[z, x]", "z", ":7: expected a list"),
        ("[z, x]", "[z, x", ":7: not YAML"),
        ("- {", "\t- {", "not tabs"),
        ("attributes", "atributes", ":7: unknown key 'atributes'"),
        ("0.5", "half", ":7: attribute 'slope'"),
        ("0.5", "!!python/object/apply:os.mkdir [made]", ":7: the tag"),
        ("0.5", "[" * 40 + "]" * 40, ":7: nested more than"),
        ("op: Fused\n", "", ":2: 'op' is missing"),
        ("op: Fused\n", "op: A\nop: B\n", ":4: 'op' is given twice"),
        ("op: Fused", "op: Relu", ":7: nothing was written"),
        ("name: difference", "name: other", ":2: plugins has no plugin called 'other'"),
        ("format: 1", "format: 2", ":4: this ortpatch reads format 1"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_has_its_line(run, save, plugin, old, new, message):
    save(f"{SIGNATURE} {{ {PAIR} }}")
    plugin("difference", DIFFERENCE)
    run("match")
    edit(old, new)
    assert message in run("replace", status=2).err
    assert not Path("made").exists()


def test_a_result_of_the_wrong_type_is_refused(run, save, plugin):
    save(f"{SIGNATURE} {{ a = Neg(x)  y = Neg(a) }}")
    plugin("twice", TWICE, op="IsNaN")
    run("match")
    assert "would be invalid" in run("replace", status=2).err


BODIES = """g (float[4] x, bool c, int64 n) => (float[4] y, float[4] w) {
    a = Neg(x)  b = Neg(a)
    y = If(c) <then_branch = t () => (float[4] p) { h = Neg(a)  p = Neg(h) },
               else_branch = e () => (float[4] p) { h = Neg(b)  p = Neg(h) }>
    w = Loop(n, c, x) <body = l (int64 i, bool go, float[4] v) => (bool on, float[4] u) {
        on = Identity(go)  k = Neg(v)  u = Neg(k) }>
}"""


@pytest.mark.parametrize(("hook", "op"), [("", "Identity"), (EAGER_HOOK, "Mul")])
def test_bodies(run, replaced, save, plugin, hook, op):
    save(BODIES)
    plugin("twice", TWICE, hook, op="Identity")
    done = run("list")
    assert "the intermediate 'a' is also read by If" in done.err
    assert "{'twice': 3}" in done.out
    graph = replaced().graph
    assert ops(graph) == ["Neg", "Neg", "If", "Loop"]
    assert [ops(each.g) for node in graph.node for each in node.attribute] == [[op], [op], ["Identity", op]]
    for condition in True, False:
        assert_same_result({"x": X["x"], "c": np.array(condition), "n": np.array(2)})


def test_all_else_is_kept(run, replaced, save, plugin):
    nodes = "a = Neg(x)  b = Neg(a)  idle = Abs(x)  y = Add(b, w)"
    model = save(
        f"g (float[4] x, optional(float[4]) o) => (float[4] y) {{ {nodes} }}", external=True, w=X["z"], spare=X["x"]
    )
    model.doc_string, model.domain, model.model_version = "About.", "org.example", 7
    model.metadata_props.add(key="labels", value="cat,dog")
    model.graph.doc_string = model.graph.node[-1].doc_string = "Kept."
    model.graph.node[-1].metadata_props.add(key="layer", value="head")
    Path("model.onnx").write_bytes(model.SerializeToString())
    plugin("twice", TWICE, op="Identity")
    result = replaced()
    del model.graph.node[:2], result.graph.node[0], result.graph.value_info[:]
    assert result == model

    run("replace", "-o", "elsewhere/new.onnx")
    assert onnx.load("elsewhere/new.onnx", load_external_data=False).graph.initializer[0].external_data
    values = [onnx.numpy_helper.to_array(each) for each in onnx.load("elsewhere/new.onnx").graph.initializer]
    np.testing.assert_array_equal(values, [X["z"], X["x"]])


@pytest.mark.parametrize("action", ["match", "replace"])
@pytest.mark.parametrize("output", ["model.onnx", "link.onnx", "weights.bin"])
def test_the_input_is_never_overwritten(run, save, plugin, action, output):
    save(f"{SIGNATURE} {{ y = Add(x, w) }}", external=True, w=X["z"])
    Path("link.onnx").symlink_to("model.onnx")
    plugin("twice", TWICE)
    assert "would overwrite the input" in run(action, "-o", output, status=2).err


def test_numpy_attributes(replaced, save, plugin):
    save(f"{SIGNATURE} {{ y = Add(x, z) }}")
    source = """
        import numpy as np
        def get_matching_subgraphs(graph):
            values = {"f": np.float32(0.5), "i": np.arange(2), "t": np.eye(2, dtype=np.float16), "s": "1e5", "e": []}
            return [{"inputs": ["x", "z"], "outputs": ["y"], "attributes": values}]
    """
    plugin("any", source)
    found = {each.name: onnx.helper.get_attribute_value(each) for each in replaced().graph.node[0].attribute}
    np.testing.assert_array_equal(onnx.numpy_helper.to_array(found.pop("t")), np.eye(2, dtype=np.float16), strict=True)
    assert found == {"f": 0.5, "i": [0, 1], "s": b"1e5", "e": []}


def test_a_namesake_in_another_domain_is_left_out(run, save, plugin):
    save(f"{SIGNATURE} {{ a = other.Neg(x)  y = Neg(a) }}", domains=["other"])
    plugin("blind", TWICE)
    plugin("aware", TWICE.replace('"first", "Neg",', '"first", "Neg", lambda node: node.domain == "other",'))
    done = run("list")
    assert "{'aware': 1, 'blind': 0}" in done.out
    assert "other::Neg is not the standard Neg" in done.err


def test_a_hook_may_decline(run, save, plugin):
    model = save(f"{SIGNATURE} {{ a = Neg(x)  y = Neg(a) }}")
    plugin("folder", TWICE, "def replace_with_plugin(**_): return None", name="twice")
    run("match")
    assert "not all instances of twice were replaced" in run("replace").err
    assert onnx.load("replaced.onnx").graph.node == model.graph.node


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("import no_such_module", "pattern.py:10: importing it failed: ModuleNotFoundError"),
        ("def broken(:", "pattern.py:10: importing it failed: SyntaxError"),
        ("def replace_with_plugin(**_): 1 / 0", "pattern.py:10: replace_with_plugin failed: ZeroDivisionError"),
        ("def replace_with_plugin(output_tensors, **_): output_tensors[0].inputs.clear()", "nothing makes the output"),
    ],
)
def test_a_broken_plugin_writes_nothing(run, save, plugin, code, message):
    save(f"{SIGNATURE} {{ a = Neg(x)  y = Neg(a) }}")
    plugin("twice", TWICE)
    run("match")
    plugin("twice", TWICE, "\n", code)
    assert message in run("replace", status=2).err


def test_each_plugin_has_its_own_helper_modules(run, save, plugin):
    save(f"{SIGNATURE} {{ a = Neg(x)  y = Neg(a) }}")
    for name, source in ("one", TWICE), ("two", DIFFERENCE):
        plugin(name, source).rename(f"plugins/{name}/helper.py")
        plugin(name, "from helper import get_matching_subgraphs")
    assert "{'one': 1, 'two': 0}" in run("list").out


def test_plugins_that_are_not_there(run, save, plugin):
    save(f"{SIGNATURE} {{ {PAIR} }}")
    assert "no such folder" in run("match", status=2).err
    plugin("twice", TWICE)
    assert "no plugin 'thrice'; it has twice" in run("match", "--include", "thrice", status=2).err
    assert "not allowed with" in run("match", "--include", "twice", "--exclude", "twice", status=2).err
    assert "there is no config" in run("replace", status=2).err


def test_a_model_of_unknown_operators_is_still_rewritten(run, save, plugin):
    save(f"{SIGNATURE} {{ a = Neg(x)  b = Neg(a)  y = Unheard(b) }}")
    plugin("twice", TWICE)
    run("match")
    assert "the input does not pass ONNX's checks" in run("replace").err
    assert ops(onnx.load("replaced.onnx").graph) == ["Fused", "Unheard"]


def test_marked_outputs(run, save, plugin):
    save(f"{SIGNATURE} {{ a = Neg(x)  y = Neg(a) }}")
    plugin("twice", TWICE)
    assert "{'twice': 0}" in run("list", "--onnx-outputs", "mark", "all").out
    assert "{'twice': 1}" in run("list", "--onnx-outputs-by-type", "Neg", "--onnx-exclude-outputs", "a").out


@pytest.mark.parametrize("hook", ["", EAGER_HOOK])
def test_work_grows_in_proportion(run, save, plugin, hook):
    """Counted in Python calls, which a busy machine does not change."""
    plugin("twice", TWICE, hook)

    def calls(count):
        chain = " ".join(f"a{n} = Neg(t{n})  b{n} = Neg(a{n})  t{n + 1} = Abs(b{n})" for n in range(count))
        save(f"g (float[4] t0) => (float[4] t{count}) {{ {chain} }}")
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            run("match")
            assert f"replaced {count} instances" in run("replace").out
        finally:
            sys.setprofile(None)
        return len(events)

    calls(1)
    base, small, large = calls(1), calls(21), calls(101)
    assert large - base < 5.25 * (small - base)
