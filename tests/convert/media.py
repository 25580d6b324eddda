"""Small media files for the importers' tests."""

import io
import tarfile

import numpy as np
from PIL import Image


def saved_as(pixels, format="PNG", **options):
    file = io.BytesIO()
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(file, format, **options)
    return file.getvalue()


def plain(shade, format="JPEG", height=8, width=12):
    return saved_as(np.full((height, width, 3), shade, np.uint8), format)


def photo(height, width):
    """Smooth, and with many colours."""
    y, x = np.mgrid[:height, :width]
    return np.dstack([255 * y // height, 255 * x // width, 255 * (x + y) // (height + width)]).astype(np.uint8)


def turned(pixels, orientation, format="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved_as(pixels, format, exif=exif)


def shades(result, name="image"):
    return [None if row[name] is None else int(row[name].flat[0]) for row in result.dataset]


def tar(members, mode="w", format=tarfile.USTAR_FORMAT):
    """Each member is a TarInfo, or a name and its content."""
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode, format=format) as archive:
        for member in members.items() if isinstance(members, dict) else members:
            if isinstance(member, tarfile.TarInfo):
                archive.addfile(member)
                continue
            info, data = tarfile.TarInfo(member[0]), member[1].encode() if isinstance(member[1], str) else member[1]
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()
