"""Image files, in a folder or elsewhere. Where they can be, they are stored untouched."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress

import numpy as np

from chunkstore.columns.batches import Row
from chunkstore.importers.base import Batch, Contents, Request, WrongGuessError
from chunkstore.importers.files import File
from chunkstore.importers.media.file_readers import FileReader, Loaded
from chunkstore.importers.media.folders import folder_contents
from chunkstore.importers.media.image_plan import ImagePlan, ImageTarget, PageForm, forms_in
from chunkstore.kinds.media.image_headers import header_of
from chunkstore.kinds.media.image_pages import pages_of
from chunkstore.kinds.media.image_rows import ImageFit, Loss
from chunkstore.kinds.media.images import check_encoded
from chunkstore.support.warn import warn


def open_source(files: Sequence[File], request: Request, *, skip_damaged: bool = False) -> Contents:
    return folder_contents(files, ImageReader.for_folder(files, request), skip_damaged)


class ImageReader(FileReader):
    """Each loss is named once: in the notes if the survey met it, and otherwise by whichever process does."""

    plural = "images"

    def __init__(self, target: ImageTarget, request: Request) -> None:
        super().__init__(target.name, request)
        self.is_guessing, self.image_names = request.exact, frozenset([target.name])
        self._target = target
        self._forms: set[PageForm] = set()
        self._plan = ImagePlan.of(self._forms, target, request)
        self._named: set[Loss] = set()

    @classmethod
    def for_folder(cls, files: Sequence[File], request: Request) -> "ImageReader":
        return cls(ImageTarget(codec_for(file.key for file in files), splits_pages=True), request)

    def observe(self, file: Loaded) -> None:
        with suppress(ValueError):
            self._forms |= forms_in(file.data, header_of(file.data))

    def settle(self, sample: Iterable[Loaded]) -> list[str]:
        plan = self._plan = ImagePlan.of(self._forms, self._target, self.request)
        self.fields, self.has_pages, notes = plan.fields, plan.has_pages, []
        for file in sample:
            with suppress(ValueError):
                notes += self._new_losses(file, ImageFit.of(file.data, plan.image, plan.exact))
        if plan.has_palettes and self.request.wants(self.name):
            notes.append(
                "The images have palettes, so they are stored as places in those, such as class numbers, beside the "
                f"component {self._target.palette!r}. For their colours, give the "
                'Field((None, None, 3), "uint8", compress="png").'
            )
        return notes

    def is_damaged(self, data: bytes) -> bool:
        """Whether the file cannot be read, in all its pages and its own type where those are wanted."""
        given, exact = self.given, self.request.exact
        try:
            header = header_of(data)
            if max(page.nbytes for page in header.pages) > self.request.limits.max_row_bytes:
                return False  # which is refused by name, when it is converted
            is_deep = not header.pages[0].is_plain and (exact or (given and given.dtype != np.uint8))
            if is_deep or (exact and len(header.pages) > 1):
                for _ in pages_of(data, header):
                    pass
            else:
                check_encoded(data)
        except ValueError:
            return True
        return exact and header.lacks_pages

    def columns(self, rows: Sequence[Row]) -> Batch:
        pages = {"page": np.array([row["page"] for row in rows], np.int64)} if self.has_pages else {}
        return super().columns(rows) | pages

    def _rows(self, file: Loaded) -> Iterator[Row]:
        plan = self._plan
        fit = ImageFit.of(file.data, plan.image, plan.exact)
        forms = self._forms | forms_in(file.data, fit.header) if plan.exact else self._forms
        if forms != self._forms and ImagePlan.of(forms, self._target, self.request) != plan:
            raise WrongGuessError(file.url)
        if not plan.image.handler.is_media:
            sizes = [page.nbytes for page in fit.header.pages]
            self.request.limits.check_row(sum(sizes) if fit.is_stack else max(sizes), file.url, "Leave the file out")
        yield from plan.rows(fit)
        for note in self._new_losses(file, fit):
            warn(note)

    def _new_losses(self, file: Loaded, fit: ImageFit) -> list[str]:
        if not self.request.wants(self.name) or (self.given and self.given != self._plan.image):
            return []
        new = [loss for loss in self._plan.losses(fit) if loss not in self._named]
        self._named.update(new)
        return [loss.told_of(f"The image {file.path!r}, and perhaps others,", self._exact_keeps(loss)) for loss in new]

    def _exact_keeps(self, loss: Loss) -> bool:
        """Whether `exact=True` is a way out."""
        return not self._plan.exact and (loss is not Loss.PAGES or self._target.splits_pages)


def codec_for(names: Iterable[str]) -> str:
    """The codec that the names of some image files suggest."""
    return "png" if all(name.lower().endswith(".png") for name in names) else "jpeg"
