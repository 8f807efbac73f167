import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dumpscope.errors import Invalid
from dumpscope.tensors.slices import select
from tests.tensors.stored import sliced

VALUES = np.arange(24).reshape(2, 3, 4)


@given(sliced("int8"))
def test_the_shape_is_numpys(case):
    values, text, expected = case
    assert select(text, values.shape).shape == expected.shape


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (None, VALUES),
        (" [ ] ", VALUES),
        ("[ -1 , 1 : , ]", VALUES[-1, 1:]),
        ("(0, np.newaxis, ..., ::-2)", VALUES[0, None, ..., ::-2]),
        (f"..., :{10**30}:{10**30}", VALUES[..., :1]),
        ("None:1:None", VALUES[:1]),
    ],
)
def test_slices_as_people_type_them(text, expected):
    box, shape = select(text, VALUES.shape)
    assert VALUES[np.ix_(*box)].reshape(shape).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2", "outside axis 0.*use -2 to 1"),
        ("0,0,0,0", "indexes 4 axes"),
        ("...,...", "more than one"),
        ("::0", "step of 0"),
        ("1:2:3:4", "two colons"),
        ("0,,1", "comma"),
        ("1.5", "not an integer"),
        ("print(1)", "not an integer"),
        ("None," * 40, "43 axes"),
        ("1" * 5000, "limit is 1,024"),
    ],
)
def test_a_mistake_names_its_cause(text, cause):
    with pytest.raises(Invalid, match=cause):
        select(text, VALUES.shape)


@given(st.text("0123-+:,.[] _N²", max_size=8))
def test_any_text_selects_within_the_tensor_or_is_invalid(text):
    try:
        box, shape = select(text, VALUES.shape)
    except Invalid:
        return
    assert VALUES[np.ix_(*box)].size == np.prod(shape)
