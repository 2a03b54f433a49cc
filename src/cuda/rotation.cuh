#pragma once

#include <utility>

#include "cuda/rows.cuh"
#include "weights/rotation.h"

namespace strop::cuda {

/// A warp holds so many consecutive inputs of a row, and each lane eight of them.
constexpr int kWarpInputs = 8 * kWarp;
static_assert(kWarpInputs == kSpanDepth);

/// Four consecutive inputs from each half of a block, as weight_readers.cuh has its weights.
struct LaneInputs {
  float halves[2][4];

  __device__ __forceinline__ float& operator[](int i) { return halves[i / 4][i % 4]; }
  __device__ __forceinline__ float operator[](int i) const { return halves[i / 4][i % 4]; }
  /// From the lane's first input.
  __device__ __forceinline__ static int distance(int i) { return i / 4 * (kBlockDepth / 2) + i % 4; }
};

/// Among its warp's.
__device__ __forceinline__ int first_input_of_lane() { return lane_index() / 4 * kBlockDepth + lane_index() % 4 * 4; }

// A kernel cannot index the host's arrays, but it can choose among their values.
template <const auto& kValues, std::size_t... Index>
__device__ __forceinline__ auto element_of(int index, std::index_sequence<Index...>) {
  using T = std::remove_cvref_t<decltype(kValues[0])>;
  T result{};
  const auto take = [&]<std::size_t I>(std::integral_constant<std::size_t, I>) {
    constexpr T kValue = kValues[I];
    if (index == static_cast<int>(I)) result = kValue;
  };
  (take(std::integral_constant<std::size_t, Index>{}), ...);
  return result;
}

/// weights/rotation.h, for the span that begins at `start`. Every lane of the warp calls it.
__device__ __forceinline__ void rotate_span(LaneInputs& inputs, int start, int depth, bool back) {
  const int whole = min((depth - start) / kBlockDepth, kSpanBlocks);
  const int block = lane_index() / 4;
  // Pieces follow the bits of the count, so the highest bit in which a block differs from it gives its piece's length.
  const int doublings = block < whole ? 31 - __clz(block ^ whole) : -1;
  const float factor = element_of<kRotationFactors>(doublings, std::make_index_sequence<4>{});
  const unsigned signs =
      element_of<kRotationSigns>(block, std::make_index_sequence<kSpanBlocks>{}) >> lane_index() % 4 * 4;
  LaneInputs x = inputs;
  const auto multiply_by_signs = [&] {
    STROP_UNROLL
    for (int i = 0; i < 8; ++i) x[i] *= (signs >> LaneInputs::distance(i) & 1) != 0 ? -factor : factor;
  };
  const auto mix_own = [&](int distance) {
    STROP_UNROLL
    for (int i = 0; i < 8; ++i) {
      if ((i & distance) != 0) continue;
      const float sum = x[i] + x[i | distance];
      x[i | distance] = x[i] - x[i | distance];
      x[i] = sum;
    }
  };
  const auto mix_lanes = [&](int distance, bool counts) {
    const float sign = (lane_index() & distance) != 0 ? -1 : 1;
    STROP_UNROLL
    for (int i = 0; i < 8; ++i) {
      const float other = __shfl_xor_sync(kAllLanes, x[i], distance);
      if (counts) x[i] = fmaf(sign, x[i], other);
    }
  };
  if (!back) multiply_by_signs();
  mix_own(1);
  mix_own(2);
  mix_lanes(1, true);
  mix_lanes(2, true);
  mix_own(4);
  STROP_UNROLL
  for (int step = 0; step < 3; ++step) mix_lanes(4 << step, step < doublings);
  if (back) multiply_by_signs();
  if (block < whole) inputs = x;
}

}  // namespace strop::cuda
