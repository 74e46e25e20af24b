"""A model may name only files in its own folder, and only the bytes that they have."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from support.graphs import op_counts, parse, random
from support.sessions import assert_same, run, session
from support.tensor_places import FEEDS, PLACES, WEIGHT, holding

OPTION = "session.external_data_allowed_folders"
FOLDER = "session.model_external_initializers_file_folder_path"
DATA_FILE = "session.optimized_model_external_initializers_file_name"
OUTSIDE = ["../outside.bin", "sub/../../outside.bin", "{root}/outside.bin", "link", "exit/w.bin", "exit/../outside.bin"]
OUTSIDE += ["../model-2/w.bin"]
# ONNX's checker has words of its own for the tensors that it sees.
ESCAPES = r"escapes (the )?model directory|Absolute path not allowed|points outside the directory|is a symbolic link"


@pytest.fixture(autouse=True)
def root(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Path:
    """The working folder. The model goes into `model`, which has links that lead out of it."""
    monkeypatch.chdir(tmp_path)
    for name in "outside.bin", "model/w.bin", "model/sub/w.bin", "model/..w.bin", "model-2/w.bin":
        Path(name).parent.mkdir(exist_ok=True)
        WEIGHT.tofile(name)
    for name, target in ("link", "../outside.bin"), ("exit", "../model-2"), ("inner", "sub/w.bin"):
        Path("model", name).symlink_to(target)
    return tmp_path.resolve()


def external(location: str, **entries: int) -> onnx.TensorProto:
    tensor = onnx.TensorProto(name="w", data_type=onnx.TensorProto.FLOAT, dims=WEIGHT.shape)
    tensor.data_location = onnx.TensorProto.EXTERNAL
    for key, value in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(value))
    return tensor


def save(model: onnx.ModelProto, name: str = "model/model.onnx") -> Path:
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(model.SerializeToString())
    return Path(name)


def given(model: onnx.ModelProto, way: str) -> Callable[[], list[np.ndarray]]:
    """Runs the model, with `model` as its folder in one of the ways that a program can say so."""
    path = save(model)
    if way == "link to the folder":
        Path("alias").symlink_to("model")
        path = Path("alias/model.onnx")
    elif way in ("bare name", "bytes"):
        os.chdir("model")
        path = Path(path.name)
    config = {FOLDER: "model"} if way == "bytes and folder" else {}
    return lambda: run(model if "bytes" in way else path, FEEDS, config=config, level="none")


WAYS = ["path", "bare name", "link to the folder", "bytes", "bytes and folder"]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("location", OUTSIDE)
def test_data_outside_the_folder_is_refused(location: str, way: str, root: Path) -> None:
    with pytest.raises(Exception, match=ESCAPES):
        given(holding(external(location.format(root=root))), way)()


@pytest.mark.internal
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("location", OUTSIDE)
def test_the_refusal_names_the_location_and_the_option(location: str, way: str, root: Path) -> None:
    location = location.format(root=root)
    with pytest.raises(Exception, match=OPTION) as error:
        given(holding(external(location)), way)()
    assert location in str(error.value)


@pytest.mark.parametrize("location", ["../outside.bin", "link"])
@pytest.mark.parametrize("place", PLACES)
def test_data_outside_is_refused_wherever_the_tensor_is(place: str, location: str) -> None:
    with pytest.raises(Exception, match=ESCAPES):
        session(save(holding(external(location), place)))


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("location", ["w.bin", "./sub/w.bin", "sub/../w.bin", "..w.bin", "inner", "{root}/model/w.bin"])
def test_data_inside_the_folder_is_read(location: str, way: str, root: Path) -> None:
    assert_same(given(holding(external(location.format(root=root))), way)(), [WEIGHT])


@pytest.mark.parametrize("place", PLACES)
def test_data_is_not_read_from_the_working_folder(place: str) -> None:
    (-WEIGHT).tofile("w.bin")
    assert_same(run(save(holding(external("w.bin"), place)), FEEDS), [WEIGHT])


def test_the_condition_of_an_if_is_not_read_from_the_working_folder() -> None:
    model = parse("""g (float[4] x) => (float[4] y) {
        y = If (w) <then_branch = a () => (float[4] t) { t = Exp (x) },
                    else_branch = b () => (float[4] e) { e = Sin (x) }>
    }""")
    condition = external("condition.bin")
    condition.data_type, condition.dims[:] = onnx.TensorProto.BOOL, []
    model.graph.initializer.append(condition)
    Path("condition.bin").write_bytes(b"\0")
    Path("model/condition.bin").write_bytes(b"\1")
    assert_same(run(save(model), {"x": FEEDS["x"]}), [np.ones(4, np.float32)])


@pytest.mark.parametrize("location", ["../model-2/w.bin", "{root}/model-2/w.bin", "exit/w.bin"])
@pytest.mark.parametrize("place", PLACES)
def test_the_option_allows_further_folders(place: str, location: str, root: Path) -> None:
    path = save(holding(external(location.format(root=root)), place))
    assert_same(run(path, FEEDS, config={OPTION: f"missing;{root}/model-2/"}), [WEIGHT])


@pytest.mark.parametrize("folders", ["model-2", ";", "outside", "missing/"])
def test_the_option_allows_no_other_folder(folders: str) -> None:
    with pytest.raises(Exception, match=OPTION):
        session(save(holding(external("../outside.bin"))), config={OPTION: folders})


@pytest.mark.parametrize("folders", ["/", "."])
def test_the_option_allows_all_that_is_below_a_folder(folders: str) -> None:
    assert_same(run(save(holding(external("exit/w.bin"))), FEEDS, config={OPTION: folders}), [WEIGHT])


def snapshot(model: onnx.ModelProto, folder: str) -> Path:
    """As huggingface_hub leaves it: relative links into one folder of blobs, which all snapshots share."""
    blobs = {"model.onnx": save(model, "hub/blobs/a"), "model.data": Path("hub/blobs/b")}
    WEIGHT.tofile(blobs["model.data"])
    Path(folder).mkdir(parents=True)
    for name, blob in blobs.items():
        Path(folder, name).symlink_to(os.path.relpath(blob, folder))
    return Path(folder, "model.onnx")


def test_a_model_in_a_hub_cache_loads() -> None:
    for folder in "hub/snapshots/1", "hub/snapshots/2/onnx":
        assert_same(run(snapshot(holding(external("model.data")), folder), FEEDS), [WEIGHT])


@pytest.mark.parametrize("place", PLACES)
def test_a_hub_cache_serves_every_place(place: str) -> None:
    assert_same(run(snapshot(holding(external("model.data"), place), "hub/snapshots/1/onnx"), FEEDS), [WEIGHT])


@pytest.mark.parametrize("place", PLACES)
def test_a_file_may_have_a_second_name(place: str) -> None:
    """Installers and caches make hard links."""
    os.link("model/w.bin", "model/other.bin")
    assert_same(run(save(holding(external("w.bin"), place)), FEEDS), [WEIGHT])


def test_a_model_in_a_hub_cache_cannot_leave_it() -> None:
    with pytest.raises(Exception, match=OPTION):
        session(snapshot(holding(external("../../../outside.bin")), "hub/snapshots/1"))


@pytest.mark.parametrize("place", PLACES)
def test_a_model_cannot_name_an_address(place: str) -> None:
    tensor = external("*/_ORT_MEM_ADDR_/*", offset=WEIGHT.ctypes.data, length=WEIGHT.nbytes)
    with pytest.raises(Exception, match=r"not the name of a file|in-memory address marker|is not regular file"):
        session(holding(tensor, place), level="none", config={OPTION: "/"})


def test_a_null_cannot_hide_the_end_of_a_location() -> None:
    with pytest.raises(Exception, match="not the name of a file"):
        session(save(holding(external("../outside.bin\0/../model/w.bin"))))


def test_a_pipe_is_not_opened() -> None:
    os.mkfifo("model/pipe")
    with pytest.raises(Exception, match="not a regular file"):
        session(save(holding(external("pipe"))))


def test_a_missing_file_is_named(root: Path) -> None:
    with pytest.raises(Exception, match=f"'{root}/model/missing.bin', which does not exist"):
        session(save(holding(external("missing.bin"))))


def test_the_location_of_an_unused_weight_does_not_matter() -> None:
    model = holding(external("w.bin"))
    model.graph.initializer.append(external("../outside.bin"))
    model.graph.initializer[1].name = "unused"
    assert_same(run(save(model), FEEDS), [WEIGHT])


def test_a_weight_that_the_program_shares_needs_no_file() -> None:
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(-WEIGHT)
    options.add_initializer("w", value)
    assert_same(ort.InferenceSession(save(holding(external("missing.bin"))), options).run(None, FEEDS), [-WEIGHT])


def test_the_location_of_a_weight_that_the_program_replaces_does_not_matter() -> None:
    options, value = ort.SessionOptions(), ort.OrtValue.ortvalue_from_numpy(-WEIGHT)
    options.add_external_initializers(["w"], [value])
    loaded = ort.InferenceSession(save(holding(external("../outside.bin"))), options)
    assert_same(loaded.run(None, FEEDS), [-WEIGHT])


@pytest.mark.parametrize(
    "entries",
    [{"offset": 4}, {"offset": 1 << 20}, {"offset": 2**63 - 8}, {"offset": -4}, {"length": 8}, {"length": 32}],
)
@pytest.mark.parametrize("level", ["none", "all"])
@pytest.mark.parametrize("place", PLACES)
def test_a_range_past_the_end_of_the_file_is_refused(place: str, level: str, entries: dict[str, int]) -> None:
    with pytest.raises(Exception, match=r"(?i)out of bounds|overflow|size mismatch|offset|length"):
        session(save(holding(external("w.bin", **entries), place)), level=level)


def optimized(model: onnx.ModelProto, **config: str) -> Path:
    """Saved from `model` into another folder, with its weights in a file of the same name."""
    onnx.save(model, "model/model.onnx", save_as_external_data=True, location="model.data", size_threshold=256)
    Path("saved").mkdir()
    config = {DATA_FILE: "model.data", **config}
    session(Path("model/model.onnx"), config=config, optimized_model_filepath="saved/model.onnx")
    return Path("saved/model.onnx")


def product() -> onnx.ModelProto:
    return parse("g (float[2, 64] x) => (float[2, 64] y) { y = MatMul (x, w) }", w=random((64, 64)))


PREPACKED = {"session.save_external_prepacked_constant_initializers": "1"}


@pytest.mark.parametrize("config", [{}, PREPACKED])
def test_a_model_saved_with_external_data_loads(config: dict[str, str]) -> None:
    feeds = {"x": random((2, 64))}
    assert_same(run(optimized(product(), **config), feeds), run(product(), feeds))


@pytest.mark.parametrize("config", [{}, PREPACKED])
def test_a_model_saved_with_external_data_in_subgraphs_loads(config: dict[str, str]) -> None:
    model = parse("""g (float[2, 64] x, bool c) => (float[2, 64] y) {
        n = Neg (x)
        y = If (c) <then_branch = a () => (float[2, 64] t) { t = MatMul (n, w) },
                    else_branch = b () => (float[2, 64] e) { e = Sin (n) }>
    }""")
    model.graph.node[1].attribute[0].g.initializer.append(product().graph.initializer[0])
    feeds = {"x": random((2, 64)), "c": np.array(True)}
    expected = run(model, feeds)
    assert_same(run(optimized(model, **config), feeds), expected)


@pytest.mark.parametrize("config", [{}, {DATA_FILE: "saved.data"}])
def test_a_saved_model_holds_the_weights_that_a_pass_made(config: dict[str, str]) -> None:
    graph = """g (float[2, 64] x) => (float[2, 64] y) {
        w = DequantizeLinear <axis = 0, block_size = 16> (packed, scale)
        y = MatMul (x, w)
    }"""
    model, feeds = parse(graph, scale=random((4, 64))), {"x": random((2, 64))}
    packed = random(2048, "uint8").tobytes()
    model.graph.initializer.append(onnx.helper.make_tensor("packed", onnx.TensorProto.INT4, [64, 64], packed, raw=True))
    expected = run(model, feeds, config=config, optimized_model_filepath="saved.onnx")
    assert op_counts(onnx.load("saved.onnx")) == {"MatMulNBits": 1}
    assert_same(run(Path("saved.onnx"), feeds), expected)


@pytest.mark.parametrize(("length", "message"), [(4, "wrong size"), (1 << 30, "out of bounds")])
def test_a_short_prepacked_weight_is_refused(length: int, message: str) -> None:
    path = optimized(product(), **PREPACKED)
    model = onnx.load(path, load_external_data=False)
    (entry,) = (entry for entry in model.graph.initializer[0].external_data if entry.key == "prepacked_0")
    start, _, checksum = entry.value.split(";")
    entry.value = f"{start};{length};{checksum}"
    with pytest.raises(Exception, match=message):
        session(save(model, str(path)))
