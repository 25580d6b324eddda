"""Feed chunkstore datasets and views to PyTorch. docs/pytorch.md is the manual."""

from chunkstore.support.extras import require

require("torch", "torch")

from chunkstore_torch.dataloader import DataLoader
from chunkstore_torch.dataset import TorchDataset, to_pytorch

__all__ = ["DataLoader", "TorchDataset", "to_pytorch"]
