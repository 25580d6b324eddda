"""Record files, made by their formats' own writers."""

import io
import json

import fastavro


def record_schema(**types):
    return {"type": "record", "name": "Row", "fields": [{"name": name, "type": kind} for name, kind in types.items()]}


NUMBERED = record_schema(file="int", n="long")


def avro_bytes(schema, records, **options):
    fastavro.writer(file := io.BytesIO(), schema, records, sync_marker=b"0123456789abcdef", **options)
    return file.getvalue()


def encode(schema, record):
    fastavro.schemaless_writer(file := io.BytesIO(), schema, record)
    return file.getvalue()


def avro_of(schema, count=0, data=b"", codec="null"):
    """A container file with one block, which fastavro itself could not write."""
    text = schema if isinstance(schema, str) else json.dumps(schema)
    metadata = encode({"type": "map", "values": "string"}, {"avro.schema": text, "avro.codec": codec})
    return b"Obj\x01" + metadata + bytes(16) + encode("long", count) + encode("bytes", data) + bytes(16)


def numbered_files(folder, lengths):
    """An Avro file of each length, with blocks of about three records that each say where they are from."""
    paths = [folder / f"part-{file:02}.avro" for file in range(len(lengths))]
    for file, (path, length) in enumerate(zip(paths, lengths, strict=True)):
        path.write_bytes(avro_bytes(NUMBERED, [{"file": file, "n": n} for n in range(length)], sync_interval=6))
    return paths


def interleaved_by_tensorflow(lengths, cycle_length, block_length, num_parallel_calls=None):
    """The (file, n) of each record of `numbered_files`, in the order that tf.data gives them."""
    import tensorflow as tf

    def records_of(file, length):
        return tf.data.Dataset.range(length).map(lambda n: (file, n))

    files = tf.data.Dataset.from_tensor_slices(tf.constant(lengths, tf.int64)).enumerate()
    records = files.interleave(records_of, cycle_length, block_length, num_parallel_calls)
    return [(int(file), int(n)) for file, n in records.as_numpy_iterator()]
