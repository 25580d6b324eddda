"""Time xbatcher on shuffled pairs of patches, and print JSON. The arguments are a Zarr folder and a patch's side."""

import json
import multiprocessing
import os
import sys
import time
import warnings

import numpy as np
import xarray as xr
import xbatcher

SAMPLE = 2000

generator = None


def open_generator(url, side):
    global generator
    warnings.filterwarnings("ignore", "Object at info.json")
    array = xr.open_zarr(url, consolidated=False, chunks=None)["t2m"]
    generator = xbatcher.BatchGenerator(array, {"time": 2, "lat": side, "lon": side}, {"time": 1})


def read(numbers):
    return np.stack([generator[int(number)].values for number in numbers]).shape


def main(url, side):
    open_generator(url, side)
    order, cores = np.random.default_rng(0).permutation(len(generator))[:SAMPLE], len(os.sched_getaffinity(0))
    batches = np.array_split(order, 16 * cores)
    with multiprocessing.get_context("spawn").Pool(cores, open_generator, (url, side)) as pool:
        pool.map(read, batches, 1)  # untimed, so that every worker has started
        start = time.perf_counter()
        pool.map(read, batches, 1)
        rate = len(order) / (time.perf_counter() - start)
    print(json.dumps({"rate": rate, "patches": len(generator), "last": generator[-1].values.tolist()}))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
