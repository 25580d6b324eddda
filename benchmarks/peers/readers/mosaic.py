import atexit
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any
from unittest.mock import Mock

from torch.utils.data import DataLoader

from benchmarks.peers.readers import Batch, Data

# The package imports torchvision and transformers for its ready-made datasets and its own DataLoader. Neither is used.
UNUSED = (
    "streaming.multimodal",
    "streaming.text",
    "streaming.vision",
    "transformers.feature_extraction_utils",
    "transformers.tokenization_utils_base",
)
sys.modules.update(dict.fromkeys(UNUSED, Mock()))

from streaming import MDSWriter, StreamingDataset  # noqa: E402
from streaming.base.util import clean_stale_shared_memory  # noqa: E402

atexit.register(clean_stale_shared_memory)


def write(folder: Path, x: Any, label: Any) -> None:
    columns = {"x": f"ndarray:{x.dtype}:{','.join(map(str, x.shape[1:]))}", "label": "int"}
    with MDSWriter(out=str(folder), columns=columns) as writer:
        for row, target in enumerate(label.tolist()):
            writer.write({"x": x[row], "label": target})


def read(data: Data, workers: int) -> Iterable[Batch]:
    clean_stale_shared_memory()  # readers are killed when their time is up
    size = data.workload.batch_size
    place = {"remote": data.url, "local": str(data.cache)} if data.is_remote else {"local": data.url}
    dataset = StreamingDataset(**place, shuffle=True, batch_size=size)
    return DataLoader(dataset, batch_size=size, num_workers=workers, persistent_workers=workers > 0)
