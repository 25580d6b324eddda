"""Dense batching as a plain loop, and data to try it on."""

import numpy as np

import chunkstore as cs
from tests.sequences.promises import stored


def plain_batches(rows, batch_size, seq_len, num_rows_per_batch, ground_truth_batch_size=None):
    """One dict of lists for each device's batch."""
    room = {"history": batch_size} | ({"ground_truth": ground_truth_batch_size} if ground_truth_batch_size else {})

    def lines(items):
        return [(list(items[at : at + seq_len]) + [-1] * seq_len)[:seq_len] for at in range(0, len(items), seq_len)]

    groups = []
    for row in rows:
        grown = [*groups[-1], row] if groups else []
        has_room = all(sum(len(lines(one[name])) for one in grown) <= most for name, most in room.items())
        if has_room and 0 < len(grown) <= num_rows_per_batch:
            groups[-1] = grown
        else:
            groups.append([row])

    def batch(group):
        spare = num_rows_per_batch - len(group)
        made = {
            "row_ids": [row["row_id"] for row in group] + [-1] * spare,
            "item_lengths": [len(row["history"]) for row in group] + [0] * spare,
        }
        for name, most in room.items():
            owned = [(slot, line) for slot, row in enumerate(group) for line in lines(row[name])]
            owned += [(-1, [-1] * seq_len)] * (most - len(owned))
            array = "batch" if name == "history" else name
            made[f"{array}_ids"], made[array] = map(list, zip(*owned, strict=True))
        return made

    return [batch(group) for group in groups], batch([])


def random_rows(lengths, held_out=None, items=50):
    rng = np.random.default_rng(0)
    return [
        {
            "row_id": 100 + 3 * at,
            "history": rng.integers(items, size=length).tolist(),
            "ground_truth": rng.integers(items, size=held_out[at] if held_out else at % 4).tolist(),
        }
        for at, length in enumerate(lengths)
    ]


def dataset_of(rows, dtype="int64"):
    fields = {"row_id": cs.Field((), dtype)} | dict.fromkeys(["history", "ground_truth"], cs.Field((None,), dtype))
    return stored({name: [row[name] for row in rows] for name in fields}, fields=fields)


def device_batches(rows):
    return [
        {name: np.asarray(array[device]).tolist() for name, array in row.items()}
        for row in rows
        for device in range(len(row["row_ids"]))
    ]
