"""A writer or a reader stalls at each storage call in turn. Meanwhile others commit and expire; then it goes on."""

import warnings

import pytest

import chunkstore as cs
from tests.crossed.scale import if_scaled
from tests.durability.commits import Commit, appending, assigning, creating, operations, resizing
from tests.durability.stores import Bucket
from tests.history.commits import (
    COMMITS,
    EVERYTHING,
    NEWEST,
    STATES,
    check_recovery,
    starting_files,
    state_in,
    versions_in,
)
from tests.history.test_crashes import outline

pytestmark = pytest.mark.usefixtures("tiny_shards", "one_shard_at_a_time")

RIVALS = {
    "append": appending(40, 44),
    "assign": assigning("x", 2, [90, 91]),
    "shrink": resizing(2),
    "overwrite": creating(50, 56, overwrite=True),
}
PAIRS = [
    ("assign", "append"),
    ("expire", "assign"),
    if_scaled("extend", "shrink"),
    if_scaled("shrink", "assign"),
    if_scaled("overwrite", "overwrite"),
    if_scaled("add", "overwrite"),
    if_scaled("drop", "assign"),
    if_scaled("expire", "overwrite"),
]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "other"), PAIRS)
def test_a_stalled_writer_harms_no_version_and_is_told_if_its_own_was_not_made(kind, other):
    commit, rival, start, old = EVERYTHING[kind], RIVALS[other], starting_files(), STATES[NEWEST]
    seen, checked = operations(commit, start), set()
    # A stall before a read that follows another read is no different from one before that.
    stops = [n for n in range(len(seen)) if any(call in ("put", "delete") for call, _ in seen[max(0, n - 1) : n + 2])]
    for stop in stops:
        objects = dict(start)

        def stall(number, operation, key, stop=stop, objects=objects):
            if number == stop:
                rival.act(Bucket(objects))
                cs.open(Bucket(objects), "r+").expire(NEWEST)

        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*is stored, but other Zarr tools may not see it")
                commit.act(Bucket(objects, stall))
            orders = [[commit, rival], [rival, commit]] if kind in COMMITS else [[rival]]
        except cs.ConflictError:
            orders = [[rival]]
        found = versions_in(Bucket(objects))
        assert found.pop(1) == STATES[1], stop
        assert any(_follow(old, order, list(found.values()), kind == "expire") for order in orders), (stop, seen[stop])
        if (outcome := outline(objects, start)) not in checked:
            checked.add(outcome)
            check_recovery(Bucket(objects), found[max(found)])


def _follow(state, commits, found, may_have_expired):
    states = [state]
    for commit in commits:
        try:
            states.append(commit.after(states[-1]))
        except IndexError:  # the rows that it needs are gone
            return False
    return found == states or (may_have_expired and found == states[-1:])


@pytest.mark.slow
@pytest.mark.parametrize("other", ["assign", if_scaled("shrink"), if_scaled("overwrite")])
@pytest.mark.parametrize("version", [1, 3])
def test_a_stalled_reader_gets_its_version_unless_that_has_expired(version, other):
    start, found, refusals = starting_files(), [], 0
    reading = Commit(lambda storage: found.append(state_in(cs.open(storage, version=version))))
    for stop in range(2, len(operations(reading, start))):
        objects = dict(start)

        def stall(number, operation, key, stop=stop, objects=objects):
            if number == stop:
                RIVALS[other].act(Bucket(objects))
                cs.open(Bucket(objects), "r+").expire(99)

        try:
            reading.act(Bucket(objects, stall))
        except cs.ConflictError as error:
            assert f"Version {version} of" in str(error) and "expired" in str(error)
            refusals += 1
    assert all(state == STATES[version] for state in found)
    assert bool(refusals) == (version != 1)  # which is tagged
