"""Stands in for `spconv.pytorch.spatial`."""

import numpy as np
import torch

from .core import SparseConvTensor
from .modules import SparseModule


class RemoveDuplicate(SparseModule):
    """Keeps the first row at each coordinate, and sorts the rows."""

    def forward(self, x: SparseConvTensor) -> SparseConvTensor:
        _, firsts = np.unique(x.indices.cpu().numpy(), axis=0, return_index=True)
        return x.select_by_index(torch.from_numpy(firsts))
