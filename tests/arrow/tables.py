"""Arrow tables of any types, for Hypothesis, and a comparison in which NaN equals NaN."""

import datetime
import decimal
import uuid

import pyarrow as pa
from hypothesis import strategies as st

_UNITS = ("s", "ms", "us", "ns")
_INTEGERS = [pa.type_for_alias(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]
_TEXTS = [pa.string(), pa.large_string(), pa.string_view()]
_LEAVES = st.one_of(
    map(
        st.sampled_from,
        [
            _INTEGERS,
            [pa.float16(), pa.float32(), pa.float64()],
            _TEXTS,
            [pa.binary(), pa.large_binary(), pa.binary_view(), pa.binary(3)],
            [pa.timestamp(unit, zone) for unit in _UNITS for zone in (None, "UTC", "Europe/Oslo", "-03:30")],
            [pa.date32(), pa.date64(), pa.time32("s"), pa.time64("us"), *map(pa.duration, _UNITS)],
            [pa.decimal32(4, 0), pa.decimal64(12, 5), pa.decimal128(38, 20), pa.decimal256(70, 3)],
            [pa.dictionary(pa.int8(), pa.string(), True), pa.dictionary(pa.int32(), pa.int64())],
            [pa.bool_(), pa.null(), pa.month_day_nano_interval()],
        ],
    )
)
_NAMES = st.text('ab."é \\\n', min_size=1, max_size=2)


def _members(types, least=0):
    member = st.tuples(_NAMES, types, st.booleans(), st.sampled_from([None, {"unit": "m"}]))
    members = st.lists(member, min_size=least, max_size=3, unique_by=lambda one: one[0])
    return members.map(lambda all: [pa.field(n, kind, null or kind == pa.null(), more) for n, kind, null, more in all])


def _around(types):
    return st.one_of(
        st.builds(lambda make, item: make(item), st.sampled_from([pa.list_, pa.large_list, pa.list_view]), types),
        st.builds(pa.list_, types, st.integers(1, 2)),
        st.builds(pa.map_, st.sampled_from([pa.string(), pa.int16(), pa.binary()]), types),
        _members(types).map(pa.struct),
    )


TYPES = st.recursive(_LEAVES, _around, max_leaves=4)


def values_of(member):
    kind = member.type
    if kind == pa.null():
        return st.none()
    values = _present(kind)
    return st.one_of(values, values, st.none()) if member.nullable else values


def _present(kind):
    is_a = pa.types
    if is_a.is_dictionary(kind):
        return _present(kind.value_type)
    if is_a.is_struct(kind):
        return st.fixed_dictionaries({member.name: values_of(member) for member in kind})
    if is_a.is_map(kind):
        return st.lists(st.tuples(_present(kind.key_type), values_of(kind.item_field)), max_size=2)
    if kind.num_fields:
        size = getattr(kind, "list_size", None)
        return st.lists(values_of(kind.value_field), min_size=size or 0, max_size=size or 3)
    if is_a.is_integer(kind):
        low = -(2 ** (kind.bit_width - 1)) if is_a.is_signed_integer(kind) else 0
        return st.integers(low, low + 2**kind.bit_width - 1)
    if is_a.is_floating(kind):
        return st.floats(width=kind.bit_width)
    if is_a.is_decimal(kind):
        most = 10**kind.precision - 1
        return st.integers(-most, most).map(lambda digits: decimal.Decimal(f"{digits}E-{kind.scale}"))
    if is_a.is_timestamp(kind) or is_a.is_duration(kind):
        return st.integers(-(10**10), 10**10)
    if is_a.is_time(kind):
        return st.times().map(lambda time: time.replace(microsecond=time.microsecond * (kind.unit != "s")))
    if is_a.is_date(kind):
        return st.dates()
    if is_a.is_interval(kind):
        return st.tuples(*[st.integers(-99, 99)] * 3)
    if kind == pa.binary(3):
        return st.binary(min_size=3, max_size=3)
    return st.booleans() if kind == pa.bool_() else st.text(max_size=4) if kind in _TEXTS else st.binary(max_size=4)


@st.composite
def tables(draw):
    """In several batches, some of them empty and some cut from longer ones."""
    schema = pa.schema(draw(_members(TYPES, 1)), draw(st.sampled_from([None, {"by": "us", b"\xff": b"\xfe"}])))
    batches = []
    for rows in draw(st.lists(st.integers(0, 4), max_size=3)):
        values = [draw(st.lists(values_of(member), min_size=rows, max_size=rows)) for member in schema]
        batch = pa.record_batch(list(map(pa.array, values, schema.types)), schema=schema)
        batches.append(batch[draw(st.integers(0, 1)) :])
    return pa.Table.from_batches(batches, schema)


def assert_same(found, expected, metadata=True):
    found.validate(full=True)
    assert found.schema.equals(expected.schema, check_metadata=metadata), (found.schema, expected.schema)
    assert repr(found.to_pylist()) == repr(expected.to_pylist())


def of_every_sort():
    oslo = pa.timestamp("ms", "Europe/Oslo")
    event = pa.struct({"at": oslo, "price": pa.decimal128(9, 2), "raw": pa.binary()})
    noon = datetime.datetime(2024, 6, 1, 12, tzinfo=datetime.UTC)
    return pa.table(
        {
            "id": [2**53 + 1, None, 3],
            "score": [float("nan"), None, 0.5],
            "when": pa.array([noon, noon, None], oslo),
            "kind": pa.DictionaryArray.from_arrays(pa.array([1, None, 1], pa.int8()), ["cat", "dog"]),
            "tokens": pa.array([[1, 2], None, []], pa.list_(pa.int32())),
            "messages": [[{"role": "user", "content": 'say "hi"\n'}], [], None],
            "event": pa.array([{"at": noon, "price": decimal.Decimal("1.10"), "raw": b"\0\xff"}, None, {}], event),
            "counts": pa.array([[("a", 1), ("b", None)], [], None], pa.map_(pa.string(), pa.int64())),
            "key": pa.array([uuid.UUID(int=n).bytes for n in range(3)], pa.uuid()),
        }
    )
