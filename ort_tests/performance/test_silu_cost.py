"""What the float16 SiLU fusion saves, in launches and in bytes written between them."""

from collections import Counter

import pytest

from support import cpu, silu
from support.cost import Cost, measure
from support.opsets import opsets_and_newest

TENSOR_BYTES = silu.feeds()["x"].nbytes


@pytest.mark.parametrize("step", ["silu", "gelu"])
def test_one_launch_and_no_intermediate(step: str) -> None:
    assert measure(silu.chain(step), silu.feeds()) == Cost(Counter(QuickGelu=1), intermediate_bytes=0)


def test_two_in_a_row_pass_float16_between_them() -> None:
    assert measure(silu.chain("silu silu"), silu.feeds()) == Cost(Counter(QuickGelu=2), TENSOR_BYTES)


@pytest.mark.parametrize("steps", ["matmul silu matmul", "matmul silu swiglu matmul", "conv silu conv silu conv"])
def test_each_fusion_saves_a_launch_and_a_tensor(steps: str) -> None:
    model, saved = silu.chain(steps), steps.count("silu")
    fused, unfused = measure(model, silu.feeds()), measure(model, silu.feeds(), disabled=["QuickGeluFusion"])
    assert fused.launches <= unfused.launches - saved
    assert fused.intermediate_bytes <= unfused.intermediate_bytes - saved * TENSOR_BYTES


@pytest.mark.skipif(not cpu.has_float16_arithmetic(), reason="float16 Convs run in float32 on this CPU")
@opsets_and_newest(17, 22)
def test_a_conv_chain_writes_one_float16_tensor_a_step(opset: int) -> None:
    cost = measure(silu.chain("conv silu conv silu conv silu", opset), silu.feeds())
    assert cost == Cost(Counter(NhwcFusedConv=3, QuickGelu=3, Transpose=2), 7 * TENSOR_BYTES)
