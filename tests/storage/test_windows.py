"""The library with the calls and modules that Windows lacks taken away."""

import subprocess
import sys

WITHOUT_POSIX = """
import ctypes, mmap, os, sys
import numpy as np, zarr, urllib3, concurrent.futures.thread, logging, random

sys.modules["fcntl"] = sys.modules["resource"] = None
for name in "register_at_fork fork pread pwrite writev getuid sched_getaffinity O_NONBLOCK O_DIRECTORY".split():
    delattr(os, name)
for name in [name for name in dir(mmap) if name.startswith(("MAP_", "PROT_", "MADV_"))]:
    delattr(mmap, name)
load, open_file = ctypes.CDLL, os.open
ctypes.CDLL = lambda name, *rest, **named: load(name + "", *rest, **named)

def open_no_folder(path, *rest, **named):
    if os.path.isdir(path):
        raise PermissionError(13, "Permission denied")
    return open_file(path, *rest, **named)
os.open = open_no_folder

import chunkstore as cs, chunkstore.cli

folder, url = sys.argv[1:]
x = np.arange(60_000).reshape(200, 300)
ds = cs.from_arrays(f"{folder}/set", {"x": x[:150], "text": ["a"] * 150})
ds.extend({"x": x[150:], "text": ["b"] * 50})
ds["text", 0] = "c"
opened = cs.open(f"{folder}/set"), cs.open(f"{url}/set"), cs.open(f"{url}/set", cache=f"{folder}/cache")
for seed, ds in enumerate(opened):
    assert np.array_equal(ds["x"][:], x) and list(ds["text"][[0, 1, 199]]) == ["c", "a", "b"]
    rows = np.concatenate([batch["x"] for batch in ds.loader(32, shuffle=True, seed=seed)])
    assert np.array_equal(np.sort(rows, axis=0), x) and ds.verify() == []
cs.delete(f"{folder}/set")
assert os.listdir(folder) == ["cache"]
"""


def test_reading_and_writing_need_no_call_that_windows_lacks(tmp_path, http_url):
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", WITHOUT_POSIX, tmp_path, http_url], check=True)
