"""chunkstore for JAX."""

from chunkstore.support.extras import require

require("jax", "jax")

from chunkstore_jax.loader import DeviceLoader, to_jax

__all__ = ["DeviceLoader", "to_jax"]
