"""The parts of a Llama layer, as torch's exporters write them."""

from dataclasses import dataclass

from ortpatch.catalog.fusions.fusion import Fusion
from ortpatch.catalog.fusions.normalization import HIDDEN, layer_norm
from ortpatch.catalog.fusions.sketch import Sketch

_GROUPS, _REPEATS, _WIDTH, _PAST, _NEW = 2, 2, 4, 3, 5
_SWAP = [0, 2, 1, 3]


def _hidden(g: Sketch) -> str:
    return g.input("batch", "sequence", HIDDEN)


def _rms_norm(g: Sketch) -> str:
    x = _hidden(g)
    mean = g("ReduceMean", g("Pow", x, 2.0), axes=[-1])
    return g("Mul", g.weight(HIDDEN), g("Mul", x, g("Reciprocal", g("Sqrt", g("Add", mean, 0.125)))))


def _residual_norm(g: Sketch) -> str:
    total = g("Add", _hidden(g), _hidden(g))
    return g("Mul", layer_norm(g, total), total)


def _gated_unit(g: Sketch) -> str:
    gate = _hidden(g)
    return g("Mul", g("Mul", gate, g("Sigmoid", gate)), _hidden(g))


def _rotary(g: Sketch) -> str:
    x = g.input("batch", _GROUPS, "sequence", _WIDTH)
    first, second = (g("Slice", x, [start], [start + _WIDTH // 2], [-1]) for start in (0, _WIDTH // 2))
    cos, sin = (g.input(1, 1, "sequence", _WIDTH) for _ in range(2))
    return g("Add", g("Mul", x, cos), g("Mul", g("Concat", g("Neg", second), first, axis=-1), sin))


@dataclass(frozen=True)
class _Attention:
    """With grouped heads and a cache."""

    one_node: bool

    def __call__(self, g: Sketch) -> list[str]:
        def heads(count: int) -> str:
            return g(
                "Transpose", g("Reshape", g.input("batch", _NEW, count * _WIDTH), [0, 0, count, _WIDTH]), perm=_SWAP
            )

        def repeated(x: str) -> str:
            wide = g("Expand", g("Unsqueeze", x, axes=[2]), [1, 1, _REPEATS, 1, 1])
            return g("Reshape", wide, [0, _GROUPS * _REPEATS, _PAST + _NEW, _WIDTH])

        cache = [g("Concat", g.input("batch", _GROUPS, _PAST, _WIDTH), heads(_GROUPS), axis=2) for _ in range(2)]
        query, (key, value), bias = (
            heads(_GROUPS * _REPEATS),
            map(repeated, cache),
            g.input("batch", 1, _NEW, _PAST + _NEW),
        )
        if self.one_node:
            y = g("Attention", query, key, value, bias)
        else:
            scores = g("Mul", g("MatMul", query, g("Transpose", key, perm=[0, 1, 3, 2])), 0.25)
            y = g("MatMul", g("Softmax", g("Add", scores, bias), axis=3), value)
        return [g("Reshape", g("Transpose", y, perm=_SWAP), [0, 0, _GROUPS * _REPEATS * _WIDTH]), *cache]


_MOVES = "Concat Expand Reshape Transpose"

FUSIONS = (
    Fusion("rmsnorm-reciprocal", "RmsNormFusion", _rms_norm, "SimplifiedLayerNormalization", "ReduceMean Mul"),
    Fusion("residual-norm", "ResidualNormFusion", _residual_norm, "SkipLayerNormalization", "Add"),
    Fusion("gated-unit", "SwiGluFusion", _gated_unit, "FusedSwiGLU", "Mul"),
    Fusion("rotary", "RotaryEmbeddingFusion", _rotary, "FusedRotaryEmbedding", "Slice Concat Mul"),
    Fusion("grouped-attention", "DotProductAttentionFusion", _Attention(False), "FusedAttention", f"Softmax {_MOVES}"),
    Fusion("attention-layout", "AttentionLayoutFusion", _Attention(True), "Attention", _MOVES, since=23),
)
