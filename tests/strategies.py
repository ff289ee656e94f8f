"""Hypothesis strategies for spaces."""

import numpy as np
from gymnasium import spaces
from hypothesis import strategies as st

AWKWARD_KEYS = ["a", "A", "a/b", "b", "", "..", "__x", "zarr.json", "c\\d", "é f", "nul", "~", "c"]
DTYPES = [np.uint8, np.int16, np.int64, np.float16, np.float32, np.float64, bool]


def _box(dtype, shape):
    return spaces.Box(0, 1 if dtype is bool else 100, shape, dtype)


shapes = st.sampled_from([(), (1,), (3,), (2, 2), (0,), (64, 64)])
arrays = st.one_of(
    st.builds(_box, st.sampled_from(DTYPES), shapes),
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-3, 3)),
    st.builds(lambda: spaces.MultiDiscrete([[2, 3], [4, 5]], start=[[0, -1], [1, 0]])),
    st.builds(spaces.MultiBinary, st.sampled_from([3, (2, 2)])),
)
texts = st.builds(lambda: spaces.Text(6, min_length=0, charset="ab é😀"))
small = st.one_of(
    st.builds(_box, st.just(np.float32), st.just((2,))), st.builds(spaces.Discrete, st.just(3))
)


def containers(inner):
    return st.one_of(
        st.dictionaries(st.sampled_from(AWKWARD_KEYS), inner, min_size=1, max_size=3).map(
            spaces.Dict
        ),
        st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple),
    )


items = st.recursive(small | texts, containers, max_leaves=3)
varying = st.one_of(
    st.builds(spaces.Sequence, items),
    st.builds(spaces.Sequence, st.recursive(small, containers, max_leaves=2), stack=st.just(True)),
    st.builds(spaces.Graph, small, st.none() | small),
    st.lists(items, min_size=1, max_size=3).map(spaces.OneOf),
)
any_space = st.recursive(st.one_of(arrays, arrays, texts, varying), containers, max_leaves=4)
