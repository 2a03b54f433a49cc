"""Voxels from a torch tensor of points, and features back to the points: `spconv.pytorch.utils`."""

from collections.abc import Sequence

import numpy as np
import torch

from .._core import Error
from ._generator import Generator


class PointToVoxel(Generator):
    """It works on the CPU, takes points from any device, and puts the results on `device`.

    `clear_voxels` changes nothing: a result never holds points of an earlier cloud.
    """

    def __init__(
        self,
        vsize_xyz: Sequence[float],
        coors_range_xyz: Sequence[float],
        num_point_features: int,
        max_num_voxels: int,
        max_num_points_per_voxel: int,
        device: torch.device | str = "cpu",
    ) -> None:
        super().__init__(vsize_xyz, coors_range_xyz, num_point_features, max_num_voxels, max_num_points_per_voxel)
        self.device = torch.device(device)
        try:
            torch.empty(0, device=self.device)
        except (AssertionError, ImportError, RuntimeError) as error:
            raise Error(f"torch cannot put the voxels on {self.device}: {error}. Leave device out") from error

    def __call__(
        self, pc: torch.Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[torch.Tensor, ...]:
        """Each voxel's points, its (z, y, x), and its count of points."""
        return self.generate_voxel_with_id(pc, clear_voxels, empty_mean)[:3]

    def generate_voxel_with_id(
        self, pc: torch.Tensor, clear_voxels: bool = True, empty_mean: bool = False
    ) -> tuple[torch.Tensor, ...]:
        """Those three, and each point's voxel or -1."""
        if not isinstance(pc, torch.Tensor):
            raise Error(f"PointToVoxel takes a torch tensor of points, found {type(pc).__name__}")
        arrays, voxel_of_point = self._generate(pc.detach().cpu(), empty_mean)
        return tuple(torch.from_numpy(array).to(self.device) for array in (*arrays, voxel_of_point.astype(np.int64)))


def gather_features_by_pc_voxel_id(
    seg_res_features: torch.Tensor, pc_voxel_id: torch.Tensor, invalid_value: float = 0
) -> torch.Tensor:
    """For each point its voxel's row, or `invalid_value` if it has no voxel."""
    rows = len(seg_res_features)
    if len(pc_voxel_id) > 0 and not (int(pc_voxel_id.min()) >= -1 and int(pc_voxel_id.max()) < rows):
        raise Error(
            f"pc_voxel_id goes from {int(pc_voxel_id.min())} to {int(pc_voxel_id.max())}, but the features have "
            f"{rows} rows. Pass a row for each voxel that the generator gave"
        )
    invalid = seg_res_features.new_full((1, *seg_res_features.shape[1:]), invalid_value)
    return torch.cat([seg_res_features, invalid])[pc_voxel_id.to(seg_res_features.device)]
