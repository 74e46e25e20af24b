"""A float16 key-value cache is never converted, whatever the nodes around it compute in."""

import numpy as np
import pytest

from support.graphs import nodes, parse, random
from support.sessions import assert_valid

STEP, CACHE = "float16[1, 2, 1, 8]", "float16[1, 2, 6, 8]"
# Sin has no float16 kernel, so each step's own tensors are float.
PROJECTIONS = "q = Sin (x) k = Sin (q) v = Sin (k)"
GRAPHS = {
    "past": f"""g ({STEP} x, {CACHE} keys, {CACHE} values) => ({STEP} y, float16[1, 2, 7, 8] new_keys) {{
        {PROJECTIONS}
        a, new_keys, new_values = Attention (q, k, v, , keys, values)
        y = Sin (a)
    }}""",
    "scatter": f"""g ({STEP} x, {CACHE} keys, {CACHE} values) => ({STEP} y) {{
        {PROJECTIONS}
        new_keys = TensorScatter (keys, k, position)
        new_values = TensorScatter (values, v, position)
        a = Attention (q, new_keys, new_values, , , , length)
        y = Sin (a)
    }}""",
}


@pytest.mark.parametrize("form", GRAPHS)
def test_no_cast_touches_the_cache(form):
    model = parse(GRAPHS[form], opset=24, position=np.array([3]), length=np.array([4]))
    feeds = {
        name: random([1, 2, length, 8], np.float16, seed=length + len(name))
        for name, length in {"x": 1, "keys": 6, "values": 6}.items()
    }
    casts = nodes(assert_valid(model, feeds, tolerance=2e-3), "Cast")
    assert casts
    assert not {name for cast in casts for name in (*cast.input, *cast.output)} & {"keys", "values", "new_keys"}
