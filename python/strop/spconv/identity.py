"""Stands in for `spconv.pytorch.identity`."""

from typing import Any

from torch import nn


class Identity(nn.Identity):
    def input_spatial_size(self, out_size: Any) -> Any:
        return out_size
