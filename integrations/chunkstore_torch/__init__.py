"""Feed chunkstore datasets and views to PyTorch. docs/pytorch.md is the manual."""

from chunkstore.support.extras import require

require("torch", "torch")

from chunkstore_torch.dataloader import DataLoader  # noqa: E402
from chunkstore_torch.dataset import TorchDataset, to_pytorch  # noqa: E402

__all__ = ["DataLoader", "TorchDataset", "to_pytorch"]
