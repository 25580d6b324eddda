"""Views that change values as they are read."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from chunkstore.api.rows import Deriving, ViewT
from chunkstore.kinds.field import Field
from chunkstore.support.arguments import flag
from chunkstore.views.decoded import Decoded
from chunkstore.views.imaging.augmented import Augmented
from chunkstore.views.imaging.resized import Resized
from chunkstore.views.mapped import Map, RandomMap


class Transforming(Deriving[ViewT]):
    """The calls that give one new row for each row."""

    def map(
        self, fn: Callable[[Any], Any], *, batched: bool = False, fields: Mapping[str, Field] | None = None
    ) -> ViewT:
        """A view in which a function replaces each row, whenever that row is read.

        When the view is first used, the function is tried on a few rows, to learn the shapes and types of its results.
        Later it may run in several threads at once. Its exceptions reach the reader with the row's number.

        Args:
            fn: Takes a row, as a dict, and returns the new row, as a dict.
            batched: Give `fn` a dict of whole columns, and take columns back. It must keep the number of rows, and may
                be given any rows together. This is much faster for small rows.
            fields: The `Field` of any result that a few rows cannot show, such as one whose length varies.

        Raises:
            TypeError: `fn` is not a function. On first use: it does not return a dict.
            ValueError: On reading: `fields` names something that `fn` does not return, or a result has another shape or
                type than the first ones.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1, 2, 3]})
            >>> ds.map(lambda row: row | {"square": row["x"] ** 2})["square", :]
            array([1, 4, 9])
        """
        return self._view(Map(self.source, fn, batched, fields))

    def random_map(self, fn: Callable[[Any, Any], Any], *, fields: Mapping[str, Field] | None = None) -> ViewT:
        """A view in which a random function replaces each row, such as to augment it.

        The random numbers depend only on the loader's seed, the epoch and the row's number, so threads, ranks and
        resuming do not change them. Indexing uses seed 0 and epoch 0.

        Args:
            fn: Takes a row, as a dict, and a `numpy.random.Generator`, and returns the new row, as a dict.
            fields: The `Field` of any result that a few rows cannot show, such as one whose length varies.

        Raises:
            TypeError: `fn` is not a function. On first use: it does not return a dict.
            ValueError: On reading: `fields` names something that `fn` does not return, or a result has another shape or
                type than the first ones.

        Examples:
            >>> ds = cs.from_arrays("data", {"x": [1.0, 2.0]})
            >>> noisy = ds.random_map(lambda row, rng: {"x": row["x"] + rng.normal()})
            >>> first, second = (batch["x"].tolist() for batch in noisy.loader(2, epochs=2))
            >>> first == second
            False
        """
        return self._view(RandomMap(self.source, fn, False, fields))

    def resize_images(self, name: str, size: Sequence[int], *, crop: str | None = None) -> ViewT:
        """A view in which images have one size, so that a batch of them is one array. It needs the extra `images`.

        Args:
            name: A component of encoded images, or of uint8, uint16 or float32 pixels.
            size: The new (height, width).
            crop: None stretches the whole image. `"center"` takes the largest middle part with the new proportions.
                `"random_resized"` takes 8% to 100% of the area, anew in each epoch.

        Raises:
            KeyError: `name` is not a component.
            ValueError: The component does not hold images, or `size` or `crop` is none of the above.

        Examples:
            >>> ds = cs.from_arrays("data", {"image": [np.zeros((40, 60, 3), "uint8"), np.zeros((50, 30, 3), "uint8")]})
            >>> ds.resize_images("image", (16, 16), crop="center")["image", :].shape
            (2, 16, 16, 3)
        """
        return self._view(Resized(self.source, name, size, crop))

    def augment_images(
        self,
        name: str,
        size: Sequence[int],
        *,
        crop: str | None = "random_resized",
        flip: float = 0.5,
        jitter: Sequence[float] | None = None,
        masks: str | Sequence[str] = (),
        boxes: str | Sequence[str] = (),
    ) -> ViewT:
        """Crop, resize, flip and jitter images as they are read, and move their masks and boxes with them.

        Each row has one draw, which depends only on the loader's seed, the epoch and the row's number.

        Args:
            name: The component that holds the images: JPEG or PNG, or arrays of uint8, uint16 or float32.
            size: The height and width of the results.
            crop: `"random_resized"` takes 8% to 100% of the area, with sides from 3:4 to 4:3. `"center"` takes the
                largest middle part with the proportions of `size`, and `None` the whole image.
            flip: The chance that a row is mirrored from left to right.
            jitter: The strengths of the changes to brightness, contrast and saturation. Each is multiplied by a
                factor between `1 - strength` and `1 + strength`, in that order.
            masks: Components of the image's height and width. They are sampled by the nearest pixel.
            boxes: Components of shape `(n, 4)`, with the corners `x0, y0, x1, y1` in pixels. They are moved and
                clipped, and become floats. A box outside the crop keeps its place in the row, with no area.

        Returns:
            A view with the same components, in which the images and masks have that size.

        Raises:
            KeyError: A name is not a component.
            ValueError: An option is out of range, or a component cannot be an image, a mask or boxes. When a row is
                read: its mask is not of its image's size, or one of its boxes ends before it starts.

        Examples:
            >>> columns = {"image": np.zeros((1, 40, 80, 3), "uint8"), "boxes": [[[0, 0, 20, 40]]]}
            >>> ds = cs.from_arrays("photos", columns)
            >>> row = ds.augment_images("image", (20, 40), crop=None, flip=1, boxes="boxes")[0]
            >>> row["image"].shape, row["boxes"].tolist()
            ((20, 40, 3), [[30.0, 0.0, 40.0, 20.0]])
        """
        return self._view(Augmented(self.source, name, size, crop, flip, jitter, masks, boxes))

    def decode_cf(self, *, decode_times: bool = True) -> ViewT:
        """Give the values that raw numbers stand for by the CF conventions, as xarray does.

        Packed numbers are multiplied by `scale_factor` and `add_offset` is added. `_FillValue` and `missing_value`
        become NaN, and counts such as `"hours since 2000-01-01"` become datetime64. Those attributes leave `attrs`.
        Components that have none of them are unchanged.

        Args:
            decode_times: Whether to turn counts of time into datetime64.

        Returns:
            A view with the same components. Such views can be joined, however each was packed.

        Raises:
            ImportError: The extra `xarray` is not installed.
            ValueError: The times are in a calendar that NumPy cannot hold.

        Examples:
            >>> ds = cs.from_arrays("packed", {"t2m": np.array([20, -32767], "int16")})
            >>> ds["t2m"].attrs.update(scale_factor=0.5, add_offset=280.0, _FillValue=-32767)
            >>> ds.decode_cf()["t2m"][:].tolist()
            [290.0, nan]
        """
        return self._view(Decoded(self.source, flag("decode_times", decode_times)))
