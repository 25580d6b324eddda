from tests.storage.places import proxied  # noqa: F401
