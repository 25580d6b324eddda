"""chunkstore for JAX."""

from chunkstore_jax.loader import DeviceLoader, to_jax

__all__ = ["DeviceLoader", "to_jax"]
