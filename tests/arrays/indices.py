"""A Hypothesis strategy for any NumPy index."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst


@st.composite
def any_index(draw, shape):
    point_shape = draw(npst.array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=3))
    items, axis = [], 0
    while axis < len(shape) and draw(st.integers(0, 5)):
        size = shape[axis]
        kind = draw(st.sampled_from(["slice", "slice", "int", "points", "mask", "new", "rest", "flag"]))
        if kind == "new":
            items.append(None)
        elif kind == "flag":
            items.append(draw(st.booleans()))
        elif kind == "rest" and not any(item is ... for item in items):
            items.append(...)
            axis += draw(st.integers(0, len(shape) - axis))
        elif kind == "mask":
            axes = draw(st.integers(1, min(2, len(shape) - axis)))
            items.append(draw(npst.arrays(bool, shape[axis : axis + axes])))
            axis += axes
        else:
            if kind == "int" and size:
                items.append(draw(st.sampled_from([int, np.int8, np.array]))(draw(st.integers(-size, size - 1))))
            elif kind == "points" and size:
                own_shape = draw(st.sampled_from([point_shape, point_shape[-1:], (1,)]))
                items.append(draw(npst.arrays(np.int64, own_shape, elements=st.integers(-size, size - 1))))
            else:
                items.append(draw(st.slices(size)))
            axis += 1
    return tuple(items)


def assert_same(actual, expected):
    assert type(actual) is type(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert actual.tobytes() == expected.tobytes()
