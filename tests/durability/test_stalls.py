"""A writer stalls at each operation in turn. Meanwhile another takes over and commits; then the first goes on."""

import json
import warnings
from contextlib import suppress

import pytest

import chunkstore as cs
from tests.durability.commits import (
    COMMITS,
    ROWS,
    adding,
    appending,
    assigning,
    check_files,
    creating,
    make,
    operations,
    outline,
    resizing,
    starting_point,
    state_of,
)
from tests.durability.stores import Bucket

pytestmark = pytest.mark.usefixtures("tiny_shards")

RIVALS = {
    "append": appending(40, 44),
    "assign": assigning("x", 4, [90, 91]),
    "replace": assigning("tokens", 1, [90, 91, 92]),
    "shrink": resizing(4),
    "add": adding(None, [5, 6]),
    "create": creating(50, 56),
    "overwrite": creating(50, 56, overwrite=True),
}
PAIRS = [
    *((kind, "append") for kind in COMMITS if kind not in ("create", "overwrite", "delete", "add ragged")),
    *((kind, "shrink") for kind in ("extend", "assign", "replace ragged")),
    *((kind, "overwrite") for kind in ("append", "assign", "replace ragged", "add ragged", "overwrite", "delete")),
    ("append", "assign"),
    ("append", "replace"),
    ("replace ragged", "replace"),
    ("add ragged", "add"),
    ("create", "create"),
]


def serial(first, second, state):
    try:
        return [second.after(first.after(state))]
    except (IndexError, TypeError):  # the rows that the second needs are gone
        return []


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "other"), PAIRS)
def test_a_stalled_writer_harms_no_commit_and_is_told_if_its_own_was_not_made(kind, other):
    commit, rival, (start, old) = COMMITS[kind], RIVALS[other], starting_point(kind)
    refusals, cleaned = 0, set()
    for stop in range(len(operations(commit, start))):
        objects, overtaken = dict(start), []

        def stall(number, operation, key, stop=stop, objects=objects, overtaken=overtaken):
            # No store can make a delete conditional, which is why whatever deletes needs other writers stopped.
            if number == stop and operation != "delete":
                try:
                    rival.act(Bucket(objects))
                    overtaken.append(key)
                except (FileExistsError, ValueError) as error:
                    assert "There is already a" in str(error)

        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*is stored, but other Zarr tools may not see it")
                commit.act(Bucket(objects, stall))
            allowed = serial(commit, rival, old) + serial(rival, commit, old) if overtaken else [commit.after(old)]
        except (cs.ConflictError, FileExistsError, IndexError, ValueError) as error:
            assert overtaken, error
            refusals += 1
            allowed = [rival.after(old)]
        state = state_of(Bucket(objects))
        assert state in allowed, (stop, overtaken)
        if (outcome := outline(objects, start)) not in cleaned:
            cleaned.add(outcome)
            if state:
                cs.open(Bucket(objects), "r+").cleanup()
                check_files(objects)
                cs.delete(Bucket(objects))
            assert objects == {}, (stop, overtaken)
    assert refusals or "assign" in (kind, other)


def test_attributes_that_a_stalled_writer_stored_are_not_overwritten():
    objects, _ = starting_point("component attrs")
    late = dict(objects)
    cs.open(Bucket(late), "r+")["x"].attrs["late"] = 1

    def land(number, operation, key):
        if (operation, key) in (("stat", "x/zarr.json"), ("put", "x/zarr.json")) and late:
            objects[key] = late[key]
            late.clear()

    COMMITS["component attrs"].act(Bucket(objects, land))
    assert cs.open(Bucket(objects))["x"].attrs == {"late": 1, "note": 1}


def overtaken_at_each_delete(act, rival, start):
    """Yield the files, and what the rival raised, for each delete at which `act` can stall."""
    unhindered = Bucket(dict(start))
    with suppress(ZeroDivisionError):
        act(unhindered)
    stops = [number for number, (operation, _) in enumerate(unhindered.seen) if operation == "delete"]
    assert stops
    for stop in stops:
        objects, refusals = dict(start), []

        def stall(number, operation, key, stop=stop, objects=objects, refusals=refusals):
            try:
                if number == stop:
                    rival.act(Bucket(objects))
            except cs.ConflictError as error:
                refusals.append(str(error))

        with suppress(ZeroDivisionError, cs.ConflictError):
            act(Bucket(objects, stall))
        yield objects, refusals


class FailingColumn(list):
    def __getitem__(self, rows):
        raise ZeroDivisionError


def test_a_failed_add_that_stalls_removes_nothing_of_a_rivals_component_of_that_name():
    (start, old), rival = starting_point("add"), RIVALS["add"]

    def add(storage):
        cs.open(storage, "r+").add("more", FailingColumn([1] * (1 + n % 2) for n in range(ROWS)))

    for objects, refusals in overtaken_at_each_delete(add, rival, start):
        assert (state_of(Bucket(objects)), refusals) == (rival.after(old), [])
        cs.open(Bucket(objects), "r+").cleanup()
        check_files(objects)
        assert b"removing" not in objects["info.json"]


def failing_create(storage):
    cs.from_arrays(storage, {"x": [[1, 2]]}, progress=lambda done, total: 1 / 0)


def leftovers():
    objects, _ = starting_point("append")
    info = json.loads(objects["info.json"]) | {"unfinished": True, "paths": {}, "ids": {}, "rows": {}}
    return objects | {"info.json": json.dumps(info).encode()}


@pytest.mark.parametrize(
    ("act", "start"), [(failing_create, dict), (make, leftovers)], ids=["failed", "over leftovers"]
)
def test_no_dataset_is_made_where_a_stalled_create_is_still_removing_files(act, start):
    for objects, refusals in overtaken_at_each_delete(act, RIVALS["create"], start()):
        assert state_of(Bucket(objects)) is None
        assert "overwrite=True" in refusals[0]
    RIVALS["overwrite"].act(Bucket(objects))
    check_files(objects)
    assert b"removing" not in objects["info.json"]
