"""Audio and video files, in a folder or elsewhere. They are stored untouched, once each is known to decode."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any, ClassVar

from chunkstore.columns.batches import Row
from chunkstore.importers.base import Request, WrongGuessError, listed
from chunkstore.importers.media.file_readers import FileReader, Loaded
from chunkstore.kinds.audio import AudioKind
from chunkstore.kinds.field import Field
from chunkstore.kinds.timed import Probed, ProbedFile, TimedKind
from chunkstore.kinds.video import VideoKind


class _RecordingReader(FileReader):
    """A file's *form* is all that its Field depends on: everything but its length."""

    is_slow = True
    kind: ClassVar[TimedKind[Any]]

    def __init__(self, name: str, request: Request) -> None:
        super().__init__(name, request)
        self._fixed = self.given if self.given and self.given.handler.is_timed else None
        self.is_guessing = self._fixed is None
        self._forms: Counter[Probed] = Counter()

    @abstractmethod
    def _field(self, forms: Counter[Probed]) -> Field: ...

    @abstractmethod
    def _check_fits(self, field: Field, form: Probed) -> None:
        """Raise a ValueError if the Field that the user gave cannot read such a file."""

    def _notes(self, forms: Counter[Probed]) -> list[str]:
        return []

    def observe(self, file: Loaded) -> None:
        with suppress(ValueError):
            self._forms[_form(self.kind.probe(file.data, decode=False))] += 1

    def settle(self, sample: Iterable[Loaded]) -> list[str]:
        self.fields = {self.name: self._fixed or self._field(self._forms)}
        return self._notes(self._forms) if self.is_guessing and self.request.wants(self.name) else []

    def is_damaged(self, data: bytes) -> bool:
        try:
            self.kind.probe(data)
        except ValueError:
            return True
        return False

    def _rows(self, file: Loaded) -> Iterator[Row]:
        form = _form(self.kind.probe(file.data, decode=not self.are_checked))
        if self._fixed:
            self._check_fits(self._fixed, form)
        elif form not in self._forms:
            more = self._forms + Counter([form])
            if (self._field(more), self._notes(more)) != (self.fields[self.name], self._notes(self._forms)):
                raise WrongGuessError(file.url)
        yield {self.name: ProbedFile(file.data)}


def _form(probed: Probed) -> Probed:
    return probed._replace(shape=probed.shape[1:])


class AudioReader(_RecordingReader):
    plural, kind, files_in_a_part = "audio files", AudioKind(), 1024

    def __init__(self, name: str, request: Request, rate: int | None = None) -> None:
        super().__init__(name, request)
        self._rate = rate

    def _field(self, forms: Counter[Probed]) -> Field:
        """The commonest rate, so that the fewest files are resampled."""
        rates: Counter[int | None] = Counter(form.rate for form in forms.elements())
        rate = self._rate or max(rates, key=lambda rate: (rates[rate], rate), default=None)
        counts = {form.shape[0] for form in forms} or {1}
        channels = max(counts) if len(counts - {1}) <= 1 else None
        return Field((None, channels), "audio", rate=rate or self.kind.options["rate"])

    def _check_fits(self, field: Field, form: Probed) -> None:
        if field.shape[1] not in (None, 1, form.shape[0]) and form.shape[0] != 1:
            raise ValueError(
                f"it has {form.shape[0]} channels, and its Field has {field.shape[1]}. Give that 1 or None"
            )

    def _notes(self, forms: Counter[Probed]) -> list[str]:
        field, notes = self._field(forms), []
        if len(rates := {form.rate or 0 for form in forms}) > 1 and not self._rate:
            notes.append(
                f"The files of {self.name!r} have the rates {listed(sorted(rates))}. They are stored as they are, and "
                f"all read at {field.options['rate']}. For another rate, give it a Field or, for a folder, pass rate."
            )
        if field.shape[1] and len({form.shape for form in forms}) > 1:
            notes.append(
                f"Some files of {self.name!r} have one channel, which reads as {field.shape[1]} equal ones, to match "
                'the others. For the mean of each file\'s channels, give it Field((None, 1), "audio", rate=...).'
            )
        return notes


class VideoReader(_RecordingReader):
    plural, kind, files_in_a_part = "videos", VideoKind(), 64

    def _field(self, forms: Counter[Probed]) -> Field:
        return Field((None, *(next(iter(forms)).shape if len(forms) == 1 else (None, None, 3))), "video")

    def _check_fits(self, field: Field, form: Probed) -> None:
        if any(own not in (None, size) for own, size in zip(field.shape[1:], form.shape, strict=False)):
            raise ValueError(f"its frames are {form.shape}, which do not fit {field}. Give that None for each side")
