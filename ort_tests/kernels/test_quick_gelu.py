"""QuickGelu, x * sigmoid(alpha * x), on every code path that this CPU can run."""

import functools
import os
import re
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from support import cpu
from support.cost import measure
from support.graphs import Array, parse, random, type_name
from support.guard_pages import GuardedRunner
from support.sessions import session

KERNEL_ENTRY = "mlas.quickgelu_kernel"
ALL_KERNELS = ["portable", "avx2", "avx512", "neon", "sve"]
FORCED = [pytest.param(name, marks=pytest.mark.internal) for name in cpu.quick_gelu_kernels()]
EVERY_FLOAT16 = np.arange(2**16, dtype=np.uint16).view(np.float16)
FINITE_FLOAT16 = EVERY_FLOAT16[np.isfinite(EVERY_FLOAT16)]

every_kernel = pytest.mark.parametrize("kernel", ["default", *FORCED])
both_types = pytest.mark.parametrize("dtype", ["float16", "float32"])


def quick_gelu(dtype: str, alpha: float | None, kernel: str = "default", **options: Any) -> ort.InferenceSession:
    name = type_name(dtype)
    model = parse(f"g ({name}[N] x) => ({name}[N] y) {{ y = com.microsoft.QuickGelu (x) }}")
    if alpha is not None:
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("alpha", alpha))
    return session(model, config={} if kernel == "default" else {KERNEL_ENTRY: kernel}, **options)


def apply(model: ort.InferenceSession, x: Array) -> Array:
    return np.asarray(model.run(None, {"x": x})[0])


def exact(x: Array, alpha: float) -> Array:
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        return np.asarray(wide * (1 / (1 + np.exp(-float(np.float32(alpha)) * wide))))


@functools.cache
def exact_for_finite_float16(alpha: float) -> Array:
    return exact(FINITE_FLOAT16, alpha)


def assert_accurate(x: Array, y: Array, alpha: float) -> None:
    """The accuracy that the kernels promise for finite x. The result always has the sign of x, even if it is zero."""
    assert (y.dtype, y.shape) == (x.dtype, x.shape)
    wanted = exact_for_finite_float16(alpha) if x is FINITE_FLOAT16 else exact(x, alpha)
    if x.dtype == np.float16:
        # Neighbouring values of one sign have neighbouring bit patterns.
        good = np.abs(y.view(np.uint16).astype(np.int32) - wanted.astype(np.float16).view(np.uint16)) <= 1
    else:
        size = np.abs(x.astype(np.float64))
        relative = (8 + 2 * abs(alpha) * size) * 2.0**-23 * np.abs(wanted)
        # No float32 is nearer than half the smallest subnormal to a value that lies between two of them.
        good = np.abs(y - wanted) <= np.maximum(np.maximum(relative, size * 2.0**-120), 2.0**-149)
    bad = np.flatnonzero(~(good & np.isfinite(y) & (np.signbit(y) == np.signbit(x))))
    assert not bad.size, f"{bad.size} wrong, such as x={x[bad[:4]]}: {y[bad[:4]]} for {wanted[bad[:4]]}"


@every_kernel
@pytest.mark.parametrize("alpha", [1.0, 1.702, -1.0, 0.0, 0.001, 0.3, -7.5, 100.0, 1e6])
def test_every_float16_is_within_one_ulp(kernel: str, alpha: float) -> None:
    assert_accurate(FINITE_FLOAT16, apply(quick_gelu("float16", alpha, kernel), FINITE_FLOAT16), alpha)


@every_kernel
@pytest.mark.parametrize("alpha", [1.0, 1.702, -0.5, 0.0, 40.0])
def test_float32_is_accurate(kernel: str, alpha: float) -> None:
    any_exponent = random(4000, np.uint32).view(np.float32)
    limits = np.finfo(np.float32)
    edges = np.array([limits.max, limits.tiny, limits.smallest_subnormal, 0], np.float32)
    near_underflow = np.linspace(-110, 110, 8001, dtype=np.float32) / np.float32(alpha or 1)
    x = np.concatenate([any_exponent[np.isfinite(any_exponent)], edges, -edges, near_underflow, random(4000, scale=3)])
    assert_accurate(x, apply(quick_gelu("float32", alpha, kernel), x), alpha)


@every_kernel
@both_types
@pytest.mark.parametrize("alpha", [1.0, 1.702, -1.0])
def test_special_values_follow_the_formula(kernel: str, dtype: str, alpha: float) -> None:
    # Seven values, repeated, reach every lane of a vector and the tail. A negative alpha mirrors the function.
    sign = np.sign(alpha)
    x = np.tile(sign * np.array([np.nan, np.inf, -np.inf, 0.0, -0.0, -60000, 60000]), 33).astype(dtype)
    wanted = np.tile(sign * np.array([np.nan, np.inf, np.nan, 0.0, -0.0, -0.0, 60000]), 33).astype(dtype)
    y = apply(quick_gelu(dtype, alpha, kernel), x)
    np.testing.assert_allclose(y, wanted, rtol=1e-3 if dtype == "float16" else 1e-6, atol=0)
    numbers = ~np.isnan(wanted)
    np.testing.assert_array_equal(np.signbit(y[numbers]), np.signbit(wanted[numbers]))


@every_kernel
@both_types
@pytest.mark.parametrize("alpha", [3e38, -3e38, 2e38, -1e30, 1e-38, 1e-45])
def test_an_extreme_alpha_is_accurate(kernel: str, dtype: str, alpha: float) -> None:
    sizes = np.array([0, 1e-30, 1e-7, 1e-3, 1, 300, np.finfo(dtype).max], dtype)
    x = np.tile(np.concatenate([sizes, -sizes]), 5)
    assert_accurate(x, apply(quick_gelu(dtype, alpha, kernel), x), alpha)


@every_kernel
@pytest.mark.parametrize("alpha", [np.inf, -np.inf, np.nan])
def test_an_alpha_that_is_not_finite_follows_the_formula(kernel: str, alpha: float) -> None:
    x = np.tile(np.array([0, 2, -2], np.float32), 9)
    np.testing.assert_allclose(apply(quick_gelu("float32", alpha, kernel), x), exact(x, alpha), rtol=1e-6)


@pytest.mark.parametrize(
    "activation", ["y = Swish <alpha = 3e38> (c)", "m = Mul (c, a) s = Sigmoid (m) y = Mul (c, s)"]
)
def test_a_huge_alpha_behind_a_convolution_is_a_relu(activation: str) -> None:
    graph = f"g (float[1, 16, 2, 2] x) => (float[1, 16, 2, 2] y) {{ c = Conv (x, w) {activation} }}"
    model = parse(graph, 24, w=np.eye(16, dtype=np.float32)[..., None, None], a=np.float32(3e38))
    x = random((1, 16, 2, 2)).round()
    for level in "basic", "all":
        np.testing.assert_allclose(apply(session(model, level), x), np.maximum(x, 0), rtol=1e-6, atol=1e-6)


@every_kernel
def test_every_float16_nan_gives_nan(kernel: str) -> None:
    assert np.isnan(apply(quick_gelu("float16", 1.0, kernel), EVERY_FLOAT16[np.isnan(EVERY_FLOAT16)])).all()


@pytest.mark.parametrize("kernel", FORCED)
@both_types
@pytest.mark.parametrize("at_end", [True, False], ids=["guard-behind", "guard-in-front"])
def test_every_length_stays_inside_its_buffers(kernel: str, dtype: str, at_end: bool) -> None:
    runner = GuardedRunner(quick_gelu(dtype, 1.0, kernel))
    values = random(600, dtype, scale=4)
    # Every tail, behind zero to two turns of the widest unrolled loop. Emulated vectors are at most 512 bits.
    inputs = [values[length : 2 * length] for length in range(1, 140 if cpu.IS_ARM else 300)]
    outputs = [runner.run(x, x.dtype, at_end) for x in inputs]
    assert_accurate(np.concatenate(inputs), np.concatenate(outputs), 1.0)


@both_types
@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (2, 3, 1, 5)], ids=str)
def test_any_shape(dtype: str, shape: tuple[int, ...]) -> None:
    tensor = type_name(dtype) + (str(list(shape)) if shape else "")
    model = session(parse(f"g ({tensor} x) => ({tensor} y) {{ y = com.microsoft.QuickGelu <alpha = 1.0> (x) }}"))
    x = random(int(np.prod(shape)), dtype)
    y = apply(model, x.reshape(shape))
    assert y.shape == shape
    assert_accurate(x, y.reshape(-1), 1.0)


@both_types
def test_alpha_defaults_to_1_702(dtype: str) -> None:
    x = random(100, dtype)
    assert_accurate(x, apply(quick_gelu(dtype, None), x), 1.702)


@every_kernel
@both_types
def test_threads_change_nothing(kernel: str, dtype: str) -> None:
    x = np.resize(random(1009, dtype, scale=4), 2**18 + 13)
    alone, shared = (apply(quick_gelu(dtype, 1.0, kernel, intra_op_num_threads=threads), x) for threads in (1, 3))
    assert alone.tobytes() == shared.tobytes()
    assert_accurate(x[-2000:], shared[-2000:], 1.0)


def test_float16_has_its_own_kernel() -> None:
    model = parse("g (float16[8] x) => (float16[8] y) { y = com.microsoft.QuickGelu (x) }")
    assert measure(model, {"x": random(8, np.float16)}).kernels == {"QuickGelu": 1}


@pytest.mark.internal
@every_kernel
@both_types
def test_the_log_names_the_kernel(kernel: str, dtype: str, capfd: pytest.CaptureFixture[str]) -> None:
    apply(quick_gelu(dtype, 1.0, kernel, log_severity_level=0), random(8, dtype))
    best = os.environ.get("ORTPATCH_TEST_KERNEL") or cpu.quick_gelu_kernels()[-1]
    named = re.findall(r"QuickGelu uses the (\w+) kernel", "".join(capfd.readouterr()))
    assert set(named) == {best if kernel == "default" else kernel}


@pytest.mark.internal
@both_types
@pytest.mark.parametrize("kernel", [name for name in ALL_KERNELS if name not in cpu.quick_gelu_kernels()])
def test_a_kernel_that_the_cpu_lacks_is_refused(kernel: str, dtype: str) -> None:
    with pytest.raises(Exception, match=f"{kernel}.* is not available"):
        quick_gelu(dtype, 1.0, kernel)


@pytest.mark.internal
def test_an_unknown_kernel_is_refused() -> None:
    with pytest.raises(Exception, match="altivec"):
        quick_gelu("float16", 1.0, "altivec")


@pytest.mark.skipif("ORTPATCH_TEST_CPU" not in os.environ, reason="not under qemu")
def test_the_emulated_cpu_is_the_one_asked_for() -> None:
    """Other tests choose what to run from the CPU's features, so a wrong CPU would pass them for the wrong reason."""
    features = {
        "Haswell-v2": (False, 0),
        "cortex-a72": (False, 0),
        "cortex-a76": (True, 0),
        "neoverse-n2": (True, 128),
        "neoverse-v1": (True, 256),
        "a64fx": (True, 512),
    }
    assert (cpu.has_float16_arithmetic(), cpu.sve_bits()) == features[os.environ["ORTPATCH_TEST_CPU"]]
    assert cpu.quick_gelu_kernels()[-1] == os.environ["ORTPATCH_TEST_KERNEL"]
