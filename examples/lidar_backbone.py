"""Takes a lidar sweep from points to voxels, through a sparse backbone, and back to a label for each point.

Usage: python examples/lidar_backbone.py [SWEEP.bin]

A sweep is float32 rows of x, y, z and intensity, as KITTI stores it. Without one, the points are random. So are the
weights: load a checkpoint of your own with load_state_dict. It needs torch, but not spconv.
"""

import sys

import numpy as np
import torch
from torch import nn

import strop.spconv

strop.spconv.install()  # From here on, this is ordinary code for spconv.

import spconv.pytorch as spconv  # noqa: E402
from spconv.pytorch.utils import PointToVoxel, gather_features_by_pc_voxel_id  # noqa: E402

CLASSES = 10


def block(layer: nn.Module) -> nn.Module:
    return spconv.SparseSequential(layer, nn.BatchNorm1d(layer.out_channels), nn.ReLU())


def make_backbone() -> nn.Module:
    coarse = spconv.SparseSequential(
        spconv.SparseMaxPool3d(2, indice_key="down"),
        block(spconv.SubMConv3d(16, 32, 3)),
        block(spconv.SparseInverseConv3d(32, 16, 2, indice_key="down")),
    )
    return spconv.SparseSequential(
        block(spconv.SubMConv3d(4, 16, 3, indice_key="fine")),
        spconv.ConcatTable().add(spconv.Identity()).add(coarse),
        spconv.JoinTable(),
        spconv.SubMConv3d(32, CLASSES, 3, indice_key="fine"),
    )


def read_points() -> torch.Tensor:
    if len(sys.argv) > 1:
        return torch.from_numpy(np.fromfile(sys.argv[1], np.float32).reshape(-1, 4))
    return torch.randn(120_000, 4) * torch.tensor([20, 20, 0.5, 0.1]) + torch.tensor([0, 0, -1, 0.5])


@torch.inference_mode()
def main() -> None:
    torch.manual_seed(0)
    points = read_points()
    generator = PointToVoxel(
        vsize_xyz=[0.1, 0.1, 0.2],
        coors_range_xyz=[-51.2, -51.2, -5, 51.2, 51.2, 3],
        num_point_features=4,
        max_num_voxels=200_000,
        max_num_points_per_voxel=5,
    )
    voxels, coords, counts, voxel_of_point = generator.generate_voxel_with_id(points)
    print(f"{len(points)} points fill {len(voxels)} voxels of a grid of {generator.grid_size}")

    means = voxels.sum(dim=1) / counts[:, None]
    indices = nn.functional.pad(coords, (1, 0))  # The batch index, 0, comes first.
    scores = make_backbone().eval()(spconv.SparseConvTensor(means, indices, generator.grid_size, batch_size=1))

    labels = gather_features_by_pc_voxel_id(scores.features.argmax(dim=1), voxel_of_point, invalid_value=-1)
    print(f"{(labels >= 0).sum()} points have a label, and {(labels < 0).sum()} lie outside the grid")


if __name__ == "__main__":
    main()
