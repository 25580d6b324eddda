"""Time shuffled epochs of annbatch, and print JSON. The arguments are an `.h5ad`, a new folder and the batch size."""

import json
import os
import shutil
import statistics
import sys
import time

import annbatch
import anndata
import zarr


def epoch_seconds(group, batch_size, cells):
    data = anndata.AnnData(anndata.io.sparse_dataset(group["X"]), anndata.io.read_elem(group["obs"]))
    options = {"chunk_size": 32, "preload_nchunks": 256, "preload_to_gpu": False, "to": None}
    loader, times = annbatch.Loader(batch_size=batch_size, shuffle=True, **options).add_adata(data), []
    for _ in range(4):
        start = time.perf_counter()
        assert sum(batch["X"].shape[0] for batch in loader) == cells
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])


def main(h5ad, folder, batch_size):
    zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"})
    data, times = anndata.read_h5ad(h5ad), {}
    for name, options in {"lz4": {}, "uncompressed": {"compressors": ()}}.items():
        annbatch.write_sharded(zarr.open_group(folder, mode="w"), data, **options)
        os.sync()
        times[name] = epoch_seconds(zarr.open_group(folder, mode="r"), batch_size, data.n_obs)
        shutil.rmtree(folder)
    print(json.dumps(times))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
