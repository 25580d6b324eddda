"""botocore's descriptions of its services, loaded once and quickly: that is most of the cost of making a client.

Import it only where boto3 is installed.
"""

import gzip
import json
import os
from functools import cache
from pathlib import Path
from typing import Any

from botocore.loaders import JSONFileLoader, Loader, create_loader


class _PlainFiles(JSONFileLoader):  # type: ignore[misc]
    def load_file(self, file_path: str) -> Any:
        """Load a model as plain dicts, which take half as long to make as botocore's OrderedDicts."""
        plain, zipped = Path(f"{file_path}.json"), Path(f"{file_path}.json.gz")
        if plain.is_file():
            return json.loads(plain.read_bytes())
        return json.loads(gzip.decompress(zipped.read_bytes())) if zipped.is_file() else None


class _QuickLoader(Loader):  # type: ignore[misc]
    def list_available_services(self, type_name: str) -> list[str]:
        """List the services by folder name, without looking inside each of some 400 folders."""
        return [name for path in self.search_paths if os.path.isdir(path) for name in os.listdir(path)]


@cache
def shared_loader() -> Any:
    paths = create_loader(os.environ.get("AWS_DATA_PATH")).search_paths
    return _QuickLoader(paths, _PlainFiles(), include_default_search_paths=False)
