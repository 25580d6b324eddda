"""One of two JAX processes with two devices each. It prints what its devices were given."""

import json
import sys

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import chunkstore as cs


def local_rows(batches):
    """The global shape of each batch, and the rows on this process's devices."""
    return [
        [batch.shape[0], sorted({row for shard in batch.addressable_shards for row in shard.data.tolist()})]
        for batch in batches
    ]


def refusal(make):
    try:
        next(iter(make()))
    except ValueError as error:
        return str(error)


def main(address, rank):
    ds = cs.from_arrays(cs.MemoryStorage(), {"id": np.arange(21), "tokens": [np.arange(n) for n in range(21)]})
    options = {"batch_size": 4, "as_tuple": "id"}
    built_early = ds.to_jax(**options)
    jax.config.update("jax_num_cpu_devices", 2)
    jax.config.update("jax_cpu_collectives_implementation", None)
    jax.distributed.initialize(
        address, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=address
    )
    mesh = Mesh(np.reshape(jax.devices(), (2, 2)), ("hosts", "cards"))
    over_all, within_hosts = (NamedSharding(mesh, PartitionSpec(axes)) for axes in (("hosts", "cards"), "cards"))
    found = {
        "unsharded": local_rows(built_early),
        "over_all": local_rows(ds.to_jax(sharding=over_all, drop_last=True, **options)),
        "within_hosts": local_rows(ds.to_jax(sharding=within_hosts, drop_last=True, **options)),
        "resident": local_rows(ds.to_jax(sharding=over_all, drop_last=True, resident=True, **options)),
        "short": refusal(lambda: ds.to_jax(sharding=over_all, **options)),
        "padded": refusal(lambda: ds.to_jax(batch_size=4, sharding=over_all, drop_last=True, pad=0)),
        "frameworks": sorted({"torch", "tensorflow"} & set(sys.modules)),
    }
    print(json.dumps(found))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
