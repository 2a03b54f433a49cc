#pragma once

#include <cstddef>
#include <cstdint>

#include "weights/format.h"

// The rotated formats multiply rotated inputs by rotated weights. The rotation is orthogonal, so it changes no product,
// but it spreads a large value over its span. Weights then look normal, and one scale can serve 256 inputs.
//
// A span's whole blocks are cut into pieces of 8, 4, 2 or 1 blocks, the longest that fits first. Each value is
// multiplied by its sign over the root of its piece's length, and each piece goes through a Walsh-Hadamard transform,
// with the nearest pairs first. Inputs that do not fill a block stay as they are, so that padding stays zero.
namespace strop {

/// Input k of a span's block b is negated if bit k of word b is set. Arbitrary signs keep a constant from becoming a
/// spike.
inline constexpr std::uint32_t kRotationSigns[kSpanBlocks] = {0x82C5A885, 0x4CB86161, 0xEDD68A5A, 0x92ABE7E5,
                                                              0x3CD30A61, 0x5AD9E57E, 0x1B6127AA, 0x69773746};
/// One over the root of the length of a piece of 1, 2, 4 and 8 blocks.
inline constexpr float kRotationFactors[] = {0.176776695F, 0.125F, 0.0883883476F, 0.0625F};

/// Rotates along `depth`, which begins at a span. Each input is a row of `width` consecutive floats: 1 for a vector, 16
/// for a run of DenseBlock<float>.
void rotate(float* values, int depth, std::size_t width = 1);
void rotate_back(float* values, int depth, std::size_t width = 1);

}  // namespace strop
