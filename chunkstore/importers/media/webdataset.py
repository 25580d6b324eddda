"""WebDataset tar shards: a row for each sample, with `__key__` and a component for each extension."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial

from chunkstore.columns.batches import Row
from chunkstore.errors import FormatError
from chunkstore.importers.base import BATCH_BYTES, TEXT, Batch, Contents, Part, Request, WrongGuessError, listed
from chunkstore.importers.files import File
from chunkstore.importers.media.file_readers import SKIP_DAMAGED, FileReader, Loaded, in_batches, skipped_note
from chunkstore.importers.media.folder_labels import paths_of
from chunkstore.importers.media.folders import is_commonest, own_files
from chunkstore.importers.media.member_readers import reader_for, unzipped
from chunkstore.importers.media.tar_samples import DamagedShardError, Oddity, TarSample, samples_in
from chunkstore.importers.tabular.table_files import source_doubts, table_files
from chunkstore.support.arguments import flag

_KEY = "__key__"
_FIRST_SAMPLES = 256
_FIRST_BYTES = 4 * BATCH_BYTES
_EXAMPLES = 5
_MOST_KEYS = 100_000
_FEWER = "A component is all that follows the first dot of a member's name. Keep fewer with select"


def recognise(files: Sequence[File]) -> Sequence[File] | None:
    return files if is_commonest("webdataset", files) else None


def open_source(found: Sequence[File], request: Request, *, skip_damaged: bool = False) -> Contents:
    files, notes = own_files("webdataset", found)
    files = table_files(files, notes)
    notes += source_doubts([file for file in files if not file.is_named])
    shards = list(map(_Shard, files, paths_of(files)))
    survey = _SampleSurvey(request, flag("skip_damaged", skip_damaged))
    survey.scan(shards)
    if not survey.counts:
        raise FormatError(
            f"{files[0].url} holds no WebDataset sample that can be read, which is some files with names such as "
            f"0001.jpg and 0001.cls.{f' Damaged: {listed(survey.skipped, 5)}.' if survey.skipped else ''} "
            "If it is another kind of archive: Unpack it first."
        )
    notes += survey.settle()
    plan = _ShardPlan(request, survey.readers, survey.nullable, frozenset(survey.oddities))
    fields = {_KEY: TEXT}
    for extension, reader in survey.readers.items():
        if taken := fields.keys() & reader.fields:
            raise FormatError(f"An extension in {files[0].url} is {listed(taken)}, which is taken. Rename those files.")
        is_nullable = extension in plan.nullable
        fields |= {name: one.replace(nullable=True) if is_nullable else one for name, one in reader.fields.items()}
    parts = [Part(partial(plan.batches, shard), shard.rows) for shard in shards]
    images = frozenset(name for reader in survey.readers.values() for name in reader.image_names)
    return Contents(fields, parts, notes, {"skipped": survey.skipped} if survey.skipped else {}, images=images)


@dataclass
class _Shard:
    file: File
    path: str
    #: Known once the whole shard has been surveyed.
    rows: int | None = None
    #: The numbers of the samples to leave out.
    skipped: set[int] = field(default_factory=set)
    #: For a damaged shard, how many of its samples to read.
    stop: int | None = None

    def member(self, sample: TarSample, extension: str) -> Loaded:
        name = f"{sample.key}.{extension}"
        return Loaded(f"{name!r} in {self.file.url}", f"{self.path}/{name}", sample.members[extension] or b"")


class _SampleSurvey:
    """What the first samples hold or, where a guess from those has failed or damage is to be skipped, all of them."""

    def __init__(self, request: Request, skip_damaged: bool) -> None:
        self._request, self._skips = request, skip_damaged
        self._is_whole = request.thorough or skip_damaged
        self._samples = 0
        self._examples: dict[str, list[Loaded]] = defaultdict(list)
        self._scattered: list[str] = []
        self._seen: dict[str, FileReader] = {}
        #: The reader of each extension that is wanted.
        self.readers: dict[str, FileReader] = {}
        #: How many samples have each extension.
        self.counts: Counter[str] = Counter()
        self.oddities: dict[Oddity, list[str]] = {}
        self.skipped: list[str] = []

    @property
    def nullable(self) -> frozenset[str]:
        return frozenset(extension for extension in self.readers if self.counts[extension] < self._samples)

    def scan(self, shards: Sequence[_Shard]) -> None:
        size = 0
        with closing(sample for shard in shards for sample in self._scan_shard(shard)) as samples:
            for sample in samples:
                size += sample.size
                if not self._is_whole and (self._samples >= _FIRST_SAMPLES or size >= _FIRST_BYTES):
                    break
            else:
                return
        named = [*(self._request.select or ()), *self._request.fields]
        if any(name != _KEY and name.removesuffix(".palette") not in self.counts for name in named):
            raise WrongGuessError(shards[0].file.url)  # a later sample may have it

    def settle(self) -> list[str]:
        """Have each reader choose its fields, and return the warnings."""
        notes = [note for name, reader in self.readers.items() for note in reader.settle(self._examples[name])]
        notes += [oddity.value.format(f"{listed(names)}, and any others") for oddity, names in self.oddities.items()]
        if self._scattered:
            notes.append(
                f"The files of samples such as {listed(self._scattered)} are not next to each other in their shard. "
                "As in WebDataset, each run is a row, with nulls for the rest. Make the shards with tar --sort=name."
            )
        return notes + skipped_note("samples and shards", self.skipped)

    def _scan_shard(self, shard: _Shard) -> Iterator[TarSample]:
        earlier: dict[str, frozenset[str]] = {}
        count = 0
        try:
            for sample in samples_in(shard.file, self._request.limits, self._wants, partial(self._left_out, shard)):
                if self._skips and (damaged := self._damaged_member(shard, sample)):
                    shard.skipped.add(count)
                    self.skipped.append(damaged)
                else:
                    self._add(shard, sample, earlier)
                count += 1
                yield sample
        except DamagedShardError as error:
            if not self._skips:
                raise _with_way_out(error) from None
            # A failed checksum or a garbled header casts doubt on what came before it, and a cut does not.
            shard.stop = count = count if error.is_cut else 0
            shard.skipped = {number for number in shard.skipped if number < count}
            self.skipped.append(shard.path)
        shard.rows = count - len(shard.skipped)

    def _wants(self, extension: str) -> bool:
        return self._request.wants(extension) or f"{extension}.palette" in (self._request.select or ())

    def _reader(self, shard: _Shard, extension: str) -> FileReader:
        if extension not in self._seen:
            self._request.limits.check_columns(len(self._seen) + 1, shard.file.url, _FEWER)
            self._seen[extension] = reader_for(extension, self._request)
        return self._seen[extension]

    def _damaged_member(self, shard: _Shard, sample: TarSample) -> str | None:
        if sample.repeated:
            return shard.member(sample, sample.repeated).path
        for extension in filter(self._wants, sample.members):
            file, reader = shard.member(sample, extension), self._reader(shard, extension)
            try:
                if reader.is_damaged(unzipped(file, reader).data):
                    return file.path
            except FormatError:
                raise
            except ValueError:
                return file.path
        return None

    def _add(self, shard: _Shard, sample: TarSample, earlier: dict[str, frozenset[str]]) -> None:
        self._samples += 1
        self.counts.update(sample.members.keys())
        if (before := earlier.get(sample.key)) and before.isdisjoint(sample.members):
            self._scattered = [*self._scattered, sample.key][:_EXAMPLES]
        elif len(earlier) < _MOST_KEYS:
            earlier[sample.key] = frozenset(sample.members)
        for extension in filter(self._wants, sample.members):
            reader = self.readers[extension] = self._reader(shard, extension)
            reader.are_checked = self._skips
            file = _opened(shard.member(sample, extension), reader)
            if reader.is_guessing:
                reader.observe(file)
            if reader.image_names and len(self._examples[extension]) < _EXAMPLES and len(file.data) < BATCH_BYTES:
                self._examples[extension].append(file)

    def _left_out(self, shard: _Shard, oddity: Oddity, name: str) -> None:
        if len(names := self.oddities.setdefault(oddity, [])) < _EXAMPLES:
            names.append(f"{shard.path}/{name}")


@dataclass(frozen=True)
class _ShardPlan:
    """How shards are read. Whatever the survey did not meet is a WrongGuessError."""

    request: Request
    readers: dict[str, FileReader]
    nullable: frozenset[str]
    oddities: frozenset[Oddity]

    def batches(self, shard: _Shard) -> Iterator[Batch]:
        for rows in in_batches(self._rows(shard)):
            columns = (reader.columns(rows) for reader in self.readers.values())
            yield {_KEY: [row[_KEY] for row in rows]} | {name: one[name] for one in columns for name in one}

    def _rows(self, shard: _Shard) -> Iterator[Row]:
        check = partial(self._check_oddity, shard)
        try:
            with closing(samples_in(shard.file, self.request.limits, self.readers.__contains__, check)) as samples:
                for number, sample in enumerate(itertools.islice(samples, shard.stop)):
                    if number not in shard.skipped:
                        yield self._row(shard, sample)
        except DamagedShardError as error:
            raise _with_way_out(error) from None

    def _row(self, shard: _Shard, sample: TarSample) -> Row:
        if sample.repeated:
            url = shard.member(sample, sample.repeated).url
            raise FormatError(f"Cannot read {url}: its sample has that file more than once. {SKIP_DAMAGED}")
        is_new = any(map(self.request.wants, sample.members.keys() - self.readers.keys()))
        if is_new or not self.nullable.issuperset(self.readers.keys() - sample.members.keys()):
            raise WrongGuessError(shard.file.url)
        row = {_KEY: sample.key}
        for extension in sample.members.keys() & self.readers.keys():
            reader = self.readers[extension]
            (values,) = reader.rows(_opened(shard.member(sample, extension), reader))
            row |= values
        return row

    def _check_oddity(self, shard: _Shard, oddity: Oddity, name: str) -> None:
        if oddity not in self.oddities:
            raise WrongGuessError(shard.file.url)


def _opened(file: Loaded, reader: FileReader) -> Loaded:
    try:
        return unzipped(file, reader)
    except FormatError:
        raise
    except ValueError as error:
        raise FormatError(f"Cannot read {file.url}: {error}. {SKIP_DAMAGED}") from None


def _with_way_out(error: DamagedShardError) -> FormatError:
    outcome = "keep the samples before the cut" if error.is_cut else "leave it out"
    return FormatError(f"{error} Fetch or make it again, or pass skip_damaged=True to {outcome}.")
