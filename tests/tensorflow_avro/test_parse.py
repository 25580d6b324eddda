import json

import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from chunkstore_tensorflow import VarLenFeatureWithRank, parse_avro
from chunkstore_tensorflow.avro.keys import Key
from chunkstore_tensorflow.avro.schema import Schema
from tests.records.files import encode, record_schema

Fixed, VarLen, Sparse = tf.io.FixedLenFeature, tf.io.VarLenFeature, tf.io.SparseFeature


def array(items):
    return {"type": "array", "items": items}


PART = record_schema(colour="string", slot="long", shelf="int", mass="float") | {"name": "Part", "namespace": "shop"}
ORDER = record_schema(
    liked="string",
    parts=array(PART),
    spare=["shop.Part", "null"],
    stock={"type": "map", "values": "int"},
    sizes=["null", array("int")],
    grid=array(array("int")),
    code=["null", "int", "long", "string", "shop.Part"],
)
RED, BLUE, PINK = (
    {"colour": colour, "slot": slot, "shelf": shelf, "mass": mass}
    for colour, slot, shelf, mass in [("red", 4, 0, 0.5), ("blue", 1, 1, 1.5), ("hot pink", 2, 0, 2.5)]
)
COLUMNS = {
    "liked": ["blue", "red", "red"],
    "parts": [[RED, BLUE], [], [RED, PINK, RED | {"slot": 0}]],
    "spare": [PINK, None, BLUE],
    "stock": [{"a.b": 1}, {}, {"a.b": 3, "c": 4}],
    "sizes": [[1, 2], None, [3]],
    "grid": [[[1], [2, 3]], [[]], [[4]]],
    "code": [("int", 7), ("long", 8), RED],
}
ORDERS = [encode(ORDER, dict(zip(COLUMNS, row, strict=True))) for row in zip(*COLUMNS.values(), strict=True)]


def parse(key, feature):
    return parse_avro(ORDERS, json.dumps(ORDER), {key: feature})[key]


def plain(tensor):
    if isinstance(tensor, tf.SparseTensor):
        return plain(tensor.indices), plain(tensor.values), plain(tensor.dense_shape)
    return tensor.numpy().tolist()


@pytest.mark.parametrize(
    ("kind", "dtype", "value", "expected"),
    [
        ("boolean", tf.bool, True, True),
        ("int", tf.int32, -(2**31), -(2**31)),
        ("long", tf.int64, 2**63 - 1, 2**63 - 1),
        ("float", tf.float32, 0.25, 0.25),
        ("double", tf.float64, 1e308, 1e308),
        ("string", tf.string, "naïve", "naïve".encode()),
        ("bytes", tf.string, b"a\0\0", b"a\0\0"),
        ({"type": "fixed", "name": "Two", "size": 2}, tf.string, b"\xff\0", b"\xff\0"),
        ({"type": "enum", "name": "Side", "symbols": ["L", "R"]}, tf.string, "R", b"R"),
        ({"type": "long", "logicalType": "timestamp-millis"}, tf.int64, 2**62, 2**62),
    ],
)
def test_each_avro_type_keeps_its_value_and_width(kind, dtype, value, expected):
    schema = record_schema(x=kind)
    tensor = parse_avro([tf.constant(encode(schema, {"x": value}))], schema, {"x": Fixed([], dtype)})["x"]
    assert (tensor.dtype, plain(tensor)) == (dtype, [expected])


@pytest.mark.parametrize(
    ("key", "feature", "expected"),
    [
        ("liked", Fixed([1], tf.string), [[b"blue"], [b"red"], [b"red"]]),
        ("spare.slot", Fixed([], tf.int64, -1), [2, -1, 1]),
        ("spare.colour:string", Fixed([1], tf.string, [""]), [[b"hot pink"], [b""], [b"blue"]]),
        ("parts[1].mass", Fixed([], tf.float32, 0), [1.5, 0, 2.5]),
        ("stock['a.b']", Fixed([], tf.int32, 0), [1, 0, 3]),
        ("sizes[*]", Fixed([None], tf.int32, 9), [[1, 2], [9, 9], [3, 9]]),
        ("sizes", Fixed([3], tf.int32, 9), [[1, 2, 9], [9, 9, 9], [3, 9, 9]]),
        ("sizes[*]", Fixed([3], tf.int32, [7, 8, 9]), [[1, 2, 9], [7, 8, 9], [3, 8, 9]]),
        ("sizes[*]", Fixed([None, 3], tf.int32, tf.constant([7, 8, 9])), [[1, 2, 9], [7, 8, 9], [3, 8, 9]]),
        ("grid[*][*]", Fixed([None, None], tf.int32, 0), [[[1, 0], [2, 3]], [[0, 0], [0, 0]], [[4, 0], [0, 0]]]),
        ("code:int", Fixed([], tf.int32, 0), [7, 0, 0]),
        ("code:long", Fixed([], tf.int64, 0), [0, 8, 0]),
        ("code:Part.slot", Fixed([], tf.int64, 0), [0, 0, 4]),
        ("spare.slot", VarLen(tf.int64), ([[0, 0], [2, 0]], [2, 1], [3, 1])),
        (
            "grid[*][*]",
            VarLenFeatureWithRank(tf.int32, 2),
            ([[0, 0, 0], [0, 1, 0], [0, 1, 1], [2, 0, 0]], [1, 2, 3, 4], [3, 2, 2]),
        ),
        ("parts[colour='red'].slot", VarLen(tf.int64), ([[0, 0], [2, 0], [2, 1]], [4, 4, 0], [3, 2])),
        ("parts['hot pink'=colour].slot", VarLen(tf.int64), ([[2, 0]], [2], [3, 1])),
        ("parts[colour=@liked].slot", VarLen(tf.int64), ([[0, 0], [2, 0], [2, 1]], [1, 4, 0], [3, 2])),
        ("parts[colour='none'].colour", VarLenFeatureWithRank(tf.string), ([], [], [3, 0])),
        (
            "parts",
            Sparse(["shelf", "slot"], "mass", tf.float32, [2, 5]),
            ([[0, 0, 4], [0, 1, 1], [2, 0, 0], [2, 0, 2], [2, 0, 4]], [0.5, 1.5, 0.5, 2.5, 0.5], [3, 2, 5]),
        ),
    ],
)
def test_keys_reach_into_records_arrays_maps_and_unions(key, feature, expected):
    assert plain(parse(key, feature)) == expected


@settings(max_examples=25)
@given(st.lists(st.dictionaries(st.integers(0, 9), st.floats(width=32, allow_nan=False), max_size=4), max_size=4))
def test_features_match_those_of_parse_example(rows):
    schema = record_schema(at=array("long"), value=array("float"))
    serialized = [encode(schema, {"at": list(row), "value": list(row.values())}) for row in rows]
    kinds = [{"at": {"int64_list": {"value": row}}, "value": {"float_list": {"value": row.values()}}} for row in rows]
    examples = [tf.train.Example(features={"feature": kind}).SerializeToString() for kind in kinds]
    features = {
        "at": VarLen(tf.int64),
        "value": Fixed([None], tf.float32, 2),
        "s": Sparse("@at", "@value", tf.float32, 10),
    }
    expected = tf.io.parse_example(
        tf.constant(examples, tf.string),
        {
            "at": VarLen(tf.int64),
            "s": Sparse("at", "value", tf.float32, 10),
        },
    ) | tf.io.parse_example(
        tf.constant(examples, tf.string), {"value": tf.io.FixedLenSequenceFeature([], tf.float32, True, 2.0)}
    )
    got = parse_avro(serialized, schema, features)
    assert {key: plain(got[key]) for key in got} == {key: plain(expected[key]) for key in expected}


def test_a_recursive_schema_is_followed_as_deep_as_the_key_goes():
    schema = record_schema(n="int", next=["null", "Row"])
    data = encode(schema, {"n": 1, "next": {"n": 2, "next": None}})
    got = parse_avro([data], schema, {key: Fixed([], tf.int32, 0) for key in ["next.n", "next.next.n"]})
    assert [plain(tensor) for tensor in got.values()] == [[2], [0]]


def test_shapes_are_static_inside_a_dataset():
    features = {"sizes": Fixed([2], tf.int32, 0), "grid": VarLen(tf.int32)}
    dataset = tf.data.Dataset.from_tensors(ORDERS).map(lambda data: parse_avro(data, ORDER, features))
    assert dataset.element_spec["sizes"] == tf.TensorSpec([3, 2], tf.int32)
    assert dataset.element_spec["grid"].shape.rank == 3
    assert plain(next(iter(dataset))["sizes"]) == [[1, 2], [0, 0], [3, 0]]
    with pytest.raises(tf.errors.InvalidArgumentError, match="no field 'size'"):
        dataset.map(lambda _: parse_avro(ORDERS, ORDER, {"size": VarLen(tf.int32)}))


@pytest.mark.parametrize(
    ("key", "feature", "cause"),
    [
        ("lkied", Fixed([], tf.string), "no field 'lkied'. It has: liked, parts"),
        ("sizes", VarLen(tf.int64), "int gives tf.int32, not tf.int64"),
        ("sizes", Fixed([], tf.int32), "1 axes"),
        ("sizes", Fixed([1], tf.int32, 0), "larger than"),
        ("sizes", Fixed([2], tf.int32), "record 1 of the batch .* default_value"),
        ("sizes", Fixed([2], tf.int32, [1, 2, 3]), "default_value has the shape"),
        ("sizes", Fixed([2], tf.int32, 1.5), "default_value must be"),
        ("sizes", tf.io.RaggedFeature(tf.int64), "is not a FixedLenFeature"),
        ("spare.slot", Fixed([], tf.int64), "record 1 of the batch has a null"),
        ("spare", Fixed([], tf.int64), "ends at a record"),
        ("grid", VarLenFeatureWithRank(tf.int32), "rank 2, not 1"),
        ("code", Fixed([], tf.int32), "Choose a branch: :int, :long, :string, :Part"),
        ("code:float", Fixed([], tf.float32), "no branch 'float'"),
        ("liked[*]", VarLen(tf.string), "needs the Avro type array"),
        ("parts[colour].slot", VarLen(tf.int64), "cannot read the key"),
        ("parts[a=b=c].slot", VarLen(tf.int64), "cannot read the key"),
        ("parts[slot='4'].slot", VarLen(tf.int64), "compares single texts"),
        ("parts", Sparse("slot", "mass", tf.float32, 4), "index 4 is outside the size 4"),
        ("parts", Sparse("mass", "mass", tf.float32, 4), "indices must be arrays of int or long"),
        ("parts", Sparse("@sizes", "mass", tf.float32, 9), "differ in number"),
        ("parts", Sparse(["slot", "shelf"], "mass", tf.float32, 9), "2 index keys but 1 sizes"),
    ],
)
def test_a_feature_that_does_not_fit_is_named_with_the_cause(key, feature, cause):
    with pytest.raises(tf.errors.InvalidArgumentError, match=cause) as caught:
        parse(key, feature)
    assert f"feature {key!r}" in str(caught.value)


@pytest.mark.parametrize("record", [ORDERS[0][:-1], ORDERS[0] + b"\0", b""], ids=["short", "long", "empty"])
def test_bytes_of_another_schema_are_refused(record):
    with pytest.raises(tf.errors.InvalidArgumentError, match="record 1 of the batch"):
        parse_avro([ORDERS[0], record], ORDER, {"liked": Fixed([], tf.string)})


def test_bad_arguments_are_value_errors():
    with pytest.raises(ValueError, match="at least one feature"):
        parse_avro(ORDERS, ORDER, {})
    with pytest.raises(ValueError, match="Batch them first"):
        parse_avro(ORDERS[0], ORDER, {"liked": Fixed([], tf.string)})
    with pytest.raises(ValueError, match="not a valid Avro schema"):
        parse_avro(ORDERS, "{", {"liked": Fixed([], tf.string)})


SCHEMA = Schema(ORDER)
STEPS = [".slot", ".colour", "[*]", "[0]", "[9]", "['c']", ":int", ":Part", ":array", "[colour=@liked]", *"[]'=@.:x"]


@settings(max_examples=500)
@given(st.sampled_from(list(COLUMNS)), st.lists(st.sampled_from(STEPS) | st.text(max_size=2), max_size=3))
def test_any_key_is_refused_or_finds_single_values(field, steps):
    try:
        key = Key(field + "".join(steps), SCHEMA.root)
    except ValueError:
        return
    found = key.find(SCHEMA.decode(ORDERS)).present()
    assert found.places.shape == (len(found.values), 1 + key.rank)
    assert all(isinstance(value, int | float | bytes) for value in found.values)
