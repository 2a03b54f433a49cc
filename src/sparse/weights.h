#pragma once

#include "base/buffer.h"
#include "strop/sparse.h"
#include "weights/matrix.h"

namespace strop::sparse {

constexpr std::size_t kMostChannels = 1U << 20;

/// A packed matrix for each tap. They are f32 whatever the source was, which keeps conversions out of the inner loop.
struct Weights::State {
  std::vector<std::size_t> shape;
  MatrixLayout layout;
  Buffer packed;
  mutable std::shared_ptr<const void> on_gpu;  ///< a back end's copy
};

WeightFormat format_of(Dtype dtype);

/// A 64-bit hash, to tell whether weights have changed since they were packed. Much quicker than packing them again.
std::uint64_t fingerprint(std::span<const std::byte> bytes);

}  // namespace strop::sparse
