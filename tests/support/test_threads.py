import threading
from concurrent.futures import CancelledError
from functools import partial

import pytest

from chunkstore.support.threads import run_all


def test_tasks_run_side_by_side_and_give_their_results_in_order():
    meeting, before = threading.Barrier(4, timeout=30), threading.active_count()

    def task(number):
        meeting.wait()
        return number

    assert run_all([partial(task, number) for number in range(12)], 4) == list(range(12))
    assert threading.active_count() <= before


@pytest.mark.parametrize(("later", "raised"), [(KeyError, ValueError), (KeyboardInterrupt, KeyboardInterrupt)])
def test_the_first_error_is_raised_unless_there_is_an_interrupt_and_no_other_task_starts(later, raised):
    has_failed, started = threading.Event(), []

    def first():
        has_failed.wait(30)
        raise ValueError

    def second():
        has_failed.set()
        raise later

    with pytest.raises(raised):
        run_all([first, second, partial(started.append, 2)], 2)
    assert not started


@pytest.mark.parametrize("threads", [1, 3])
def test_no_task_starts_once_stopped(threads):
    stopped, started = threading.Event(), []
    stopped.set()
    with pytest.raises(CancelledError):
        run_all([partial(started.append, number) for number in range(5)], threads, stopped=stopped)
    assert not started
