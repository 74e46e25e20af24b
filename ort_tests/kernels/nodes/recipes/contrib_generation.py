"""The operators that generate text, around a decoder whose logits depend on the last token alone."""

import numpy as np
import onnx
from onnx import numpy_helper

from ..draft import Draft
from ..values import Array
from . import EXEMPT
from .contrib_common import contrib

EXEMPT["com.microsoft::WhisperBeamSearch"] = "It needs an encoder and a decoder. BeamSearch shares most of its code."

_WORDS = 8


def decoder(logits: Array) -> onnx.GraphProto:
    """Row t of `logits` follows token t."""
    graph = onnx.parser.parse_graph(f"""decoder (
            int32[B, S] input_ids, int32[B, S] position_ids, int32[B, T] attention_mask, float[2, B, 1, P, 1] past_0
        ) => (float[B, S, {logits.shape[1]}] logits, float[2, B, 1, P, 1] present_0) {{
            logits = Gather (table, input_ids)
            present_0 = Identity (past_0)
        }}""")
    graph.initializer.append(numpy_helper.from_array(logits.astype(np.float32), "table"))
    return graph


@contrib("GreedySearch", "BeamSearch", "Sampling")
def generation(n: Draft) -> None:
    batch, prompt, padded = n.integer(1, 3), n.integer(1, 4), n.pick(0, 0, 3)
    length, end = prompt + n.integer(1, 5), _WORDS - 1
    # The best word leads by so much that every way of searching takes it, and it is never the one that ends the text.
    best = n.array("int64", [_WORDS], 0, end - 1)
    logits = n.array("float32", (_WORDS, _WORDS + padded), 0, 1)
    logits[np.arange(_WORDS), best] = 60
    n.set(decoder=decoder(logits), eos_token_id=end, pad_token_id=end, vocab_size=_WORDS if padded else None)
    n.dtype(0, "int32")
    n.dtype("T", "float32")
    n.input("input_ids", (batch, prompt), 0, end - 1)
    n.give("max_length", [length])
    n.give("min_length", [n.integer(0, length - 1)])
    n.give("repetition_penalty", [n.pick(1, 1.25)])
    if not n.maybe("top_p", 0.0, 0.5):
        n.set(min_tokens_to_keep=1)  # Otherwise there is no word left to draw.
    if n.op == "BeamSearch":
        n.give("num_beams", [n.integer(1, 3)])
        n.give("num_return_sequences", [1])
        n.give("length_penalty", [1])
    for name, shape in ("vocab_mask", [_WORDS]), ("prefix_vocab_mask", (batch, _WORDS)):
        if n.chance():
            n.give(name, np.ones(shape))
    if n.wants("presence_mask"):
        n.set(presence_penalty=0.5)
        n.input("presence_mask", (batch, _WORDS), 0, 1)
    n.outputs = [True]

    def reference(ids, *_):
        while ids.shape[1] < length:
            ids = np.concatenate([ids, best[ids[:, -1:]]], 1)
        return ids[:, None] if n.op == "BeamSearch" else ids

    n.expect(reference)
