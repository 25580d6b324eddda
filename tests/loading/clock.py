"""A clock for `stats()` that moves only when it is told to."""

from types import SimpleNamespace

from chunkstore.loading import stats


class Clock:
    def __init__(self, monkeypatch):
        self.now = 0.0
        monkeypatch.setattr(stats, "time", SimpleNamespace(perf_counter=lambda: self.now))


def waiting_share(monkeypatch, make_loader):
    """`batches` and `waiting`, where each row takes 3 s in the function that `make_loader` gets, and each step 1 s."""
    clock = Clock(monkeypatch)

    def slowly(row):
        clock.now += 3
        return row

    loader = make_loader(slowly)
    for _ in loader:
        clock.now += 1
    return loader.stats()["batches"], loader.stats()["waiting"]
