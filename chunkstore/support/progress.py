"""A progress bar for long writes."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

#: None shows a bar on a terminal, True always and False never. A function is given the rows done and their total.
Progress: TypeAlias = bool | Callable[[int, int | None], None] | None


@contextmanager
def reporting(progress: Progress, total: int | None) -> Iterator[Callable[[int], None]]:
    """Yield a function to call with the number of rows done so far."""
    if callable(progress):
        yield lambda done: progress(done, total)
    elif progress or (progress is None and sys.stderr is not None and sys.stderr.isatty()):
        import rich.console
        import rich.progress

        columns = (*rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn())
        with rich.progress.Progress(*columns, console=rich.console.Console(stderr=True), transient=True) as bar:
            task = bar.add_task("Writing rows", total=total)
            yield lambda done: bar.update(task, completed=done)
    else:
        yield lambda done: None
