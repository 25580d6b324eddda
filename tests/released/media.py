"""A small dataset for each of the needs `audio` and `video`. Run `write` only to add a new one."""

import chunkstore as cs
from tests.media.files import movie, sound
from tests.released.contents import HERE

FIELDS = {"audio": cs.Field((None, 1), "audio", rate=8000), "video": cs.Field((None, None, None, 3), "video")}
#: The first row of each, which was given as an array.
ARRAYS = {"audio": [[n / 3] for n in range(-3, 4)], "video": [[[[n, 2 * n, 255]] * 2] * 2 for n in range(3)]}


def write(need):
    files = {
        "audio": lambda: [sound(form, None, 8000, 1, 0.6) for form in ("FLAC", "MP3", "OGG")],
        "video": lambda: [movie(count=26, x264_params="open-gop=1:scenecut=0"), movie("webm", "libvpx", 15)],
    }
    field = FIELDS[need].replace(compress="lz4")
    cs.from_arrays(HERE / f"needs-{need}", {"x": [ARRAYS[need], *files[need]()]}, fields={"x": field})
