"""Views that cut rows into pieces, or gather them into longer ones."""

from collections.abc import Sequence
from typing import Any

from chunkstore.api.rows import Deriving, ViewT
from chunkstore.views.cutting.clips import Clips
from chunkstore.views.cutting.flattened import Flatten
from chunkstore.views.cutting.whole_arrays import patches_of
from chunkstore.views.cutting.windows import Windows


class Cutting(Deriving[ViewT]):
    """The calls that change what a row is, and so how many there are."""

    def patches(
        self,
        names: str | Sequence[str],
        shape: Any,
        per_row: int = 1,
        *,
        pad: Any = None,
        around: str | None = None,
        p: float = 0.5,
        stride: int | Sequence[int] | None = None,
        corner: str | None = None,
    ) -> ViewT:
        """Crops of each row: random ones that are new in each epoch, or with `stride` a whole grid.

        Of large stored rows, only the chunks under a patch are read.

        Args:
            names: The components to crop, all at one corner. The others come whole.
            shape: The size of a patch along the first axes, or after `...` the last. The others, and any that is
                `None`, stay whole. For another writer's Zarr arrays, a shape with one axis more than a row has takes
                each array as one volume.
            per_row: How many patches each row gives in an epoch.
            pad: The value that fills a patch past the end of a row that is too small, or a dict of values by name.
            around: A mask. A share `p` of the patches is centred on one of its non-zero values, as far as the edges
                of the row allow.
            p: That share, from 0 to 1.
            stride: The distance between the patches of a grid: one number, or one for each cropped axis. The last
                patch along each axis is flush with the edge.
            corner: The name of a new component that holds where each patch starts along the cropped axes.

        Returns:
            A view in which the patches of each row follow one another.

        Raises:
            KeyError: If a name is not a component.
            ValueError: If `stride` comes with `per_row` or `around`, a row is too small and has no `pad`, or the
                components differ along the cropped axes. Rows that vary in shape may raise only when they are read.

        Examples:
            >>> ds = cs.from_arrays("scans", {"scan": np.arange(60).reshape(2, 5, 6)})
            >>> ds.patches("scan", (4, 4), per_row=3).shapes
            {'scan': (6, 4, 4)}
            >>> ds.patches("scan", (4, 4), stride=4, corner="at")["at", :4].tolist()
            [[0, 0], [0, 2], [1, 0], [1, 2]]
        """
        options = {"pad": pad, "around": around, "p": p, "stride": stride, "corner": corner}
        return self._view(patches_of(self.source, names, shape, per_row, **options))

    def clips(
        self,
        name: str,
        length: int,
        *,
        per_row: int = 1,
        step: int = 1,
        size: Sequence[int] | None = None,
        pad: Any = None,
    ) -> ViewT:
        """Random stretches of audio or video, new in each epoch. Only what a clip needs is read and decoded.

        A clip equals `row[start : start + length * step : step]`: exactly, or within 1e-4 for audio that is lossy or
        resampled. Its start depends only on the seed, the epoch and the clip's number. The row's other components
        come with each of its clips, and a null row gives null clips.

        Args:
            name: A component of audio or video, or of arrays whose first axis is time.
            length: The samples or frames in a clip.
            per_row: How many clips each row gives. They are consecutive rows of the view.
            step: Take every `step`th sample or frame. Nothing is filtered, so change a sound's rate in its Field.
            size: The (height, width) that frames are stretched to. It is needed where videos differ in size.
            pad: What fills the end of a clip whose row is too short. With None, such a row is refused now.

        Returns:
            A view in which that component has a fixed shape.

        Raises:
            KeyError: There is no such component.
            ValueError: It holds no sequences, its items differ in shape, or a row is too short and there is no `pad`.

        Examples:
            >>> sounds = [np.zeros((n, 1), "float32") for n in (48000, 9000)]
            >>> ds = cs.from_arrays("sounds", {"audio": sounds}, fields={"audio": cs.Field((None, 1), "audio")})
            >>> ds.clips("audio", 16000, per_row=2, pad=0)[:]["audio"].shape
            (4, 16000, 1)
        """
        return self._view(Clips(self.source, name, length, per_row, step, size, pad))

    def flatten(self, name: str) -> ViewT:
        """A view of one component's rows laid end to end, with a row for each item, such as each token.

        Only the rows' lengths are read now. The other components are left out.

        Args:
            name: A component whose rows are sequences. Only their first axis may vary.

        Raises:
            KeyError: `name` is not a component.
            ValueError: Its rows are not such sequences.
            ConflictError: On reading: a row's length has changed since the view was made.

        Examples:
            >>> ds = cs.from_arrays("data", {"tokens": [[1, 2, 3], [4, 5]]})
            >>> ds.flatten("tokens")["tokens", :]
            array([1, 2, 3, 4, 5])
        """
        return self._view(Flatten(self.source, name))

    def windows(self, size: int, stride: int = 1, step: int = 1) -> ViewT:
        """Stacks of rows: window `i` holds the rows `i * stride + j * step`. One that is short is left out.

        Args:
            size: The number of rows in a window.
            stride: The distance between the first rows of two windows.
            step: The distance between the rows of one window, such as a forecast's lead time.

        Returns:
            A view in which each component has a new first axis of length `size`.

        Raises:
            ValueError: If a component varies in shape, or a number is below 1.

        Examples:
            >>> ds = cs.from_arrays("series", {"x": np.arange(6)})
            >>> ds.windows(2, step=3)["x", :].tolist()
            [[0, 3], [1, 4], [2, 5]]
        """
        return self._view(Windows(self.source, size, stride, step))
