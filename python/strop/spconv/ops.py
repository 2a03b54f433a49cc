"""The sizes of layers' grids, as `spconv.pytorch.ops` gives them."""

from collections.abc import Sequence

from .core import ConvAlgo

__all__ = ["ConvAlgo", "get_conv_output_size", "get_deconv_output_size"]

_Sizes = Sequence[int]


def get_conv_output_size(
    input_size: _Sizes, kernel_size: _Sizes, stride: _Sizes, padding: _Sizes, dilation: _Sizes
) -> list[int]:
    """A kernel of -1 spans its whole axis."""
    axes = zip(input_size, kernel_size, stride, padding, dilation, strict=True)
    return [1 if k == -1 else (n + 2 * p - d * (k - 1) - 1) // s + 1 for n, k, s, p, d in axes]


def get_deconv_output_size(
    input_size: _Sizes, kernel_size: _Sizes, stride: _Sizes, padding: _Sizes, dilation: _Sizes, output_padding: _Sizes
) -> list[int]:
    """As in spconv, the dilation does not count."""
    axes = zip(input_size, kernel_size, stride, padding, output_padding, strict=True)
    return [(n - 1) * s - 2 * p + k + extra for n, k, s, p, extra in axes]
