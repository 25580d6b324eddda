"""Run each measurement in a fork of the peer's process: imports are paid for once, and nothing else carries over."""

import multiprocessing
import os
import signal
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import psutil

T = TypeVar("T")

PATIENCE = 90


class MeasurementError(Exception):
    pass


def in_fork(function: Callable[..., T], *arguments: Any) -> T:
    """Return the result, once the fork and every process that it started are gone."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()

    def work() -> None:
        os.setpgid(0, 0)
        try:
            theirs.send(function(*arguments))
        except Exception as error:
            traceback.print_exc()
            theirs.send(MeasurementError(traceback.format_exception_only(error)[0].splitlines()[0]))
        signal.pause()

    process = context.Process(target=work)
    process.start()
    theirs.close()
    try:
        result = ours.recv() if ours.poll(PATIENCE) else MeasurementError(f"no result in {PATIENCE} s")
    except EOFError:
        result = MeasurementError("its process died")
    finally:
        workers = psutil.Process(process.pid).children(recursive=True)
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.join()
        _wait_for(workers)
    if isinstance(result, MeasurementError):
        raise result
    return result


def _wait_for(workers: list[psutil.Process]) -> None:
    """Pages that a dying worker still maps could not be dropped from the cache."""
    for worker in workers:
        with suppress(psutil.NoSuchProcess):
            worker.kill()
            while worker.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.005)


def family_memory() -> int:
    """Bytes of anonymous and shared memory in this fork, its parent and its workers, with each page counted once."""
    total = 0
    for process in [psutil.Process().parent(), psutil.Process(), *psutil.Process().children(recursive=True)]:
        with suppress(FileNotFoundError, ProcessLookupError):
            lines = Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()
            total += sum(1024 * int(line.split()[1]) for line in lines if line.startswith(("Pss_Anon:", "Pss_Shmem:")))
    return total
