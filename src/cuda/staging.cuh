#pragma once

#include "cuda/large_products.h"
#include "cuda/rotation.cuh"
#include "cuda/rows.cuh"
#include "cuda/tensor_cores.cuh"

namespace strop::cuda {

/// Brings a product's input rows into shared memory, a chunk of their depth at a time, and makes them ready for the
/// tensor cores there. A block of 32 inputs ends as the first parts and then the second parts, each as 16 bytes for
/// each t of weight_readers.cuh. Every thread of the block calls each function.
class Staging {
 public:
  static constexpr int kMostWarps = 16;

  /// `chunk` is whole blocks, and the whole depth if there is a norm.
  __host__ __device__ static std::size_t floats_for(const NormGroup& norm, int rows, int chunk) {
    return static_cast<std::size_t>(rows + (norm.gain != nullptr) + (norm.bias != nullptr)) * chunk +
           kMostRows * kStatistics;
  }

  /// Reads only the model's constants.
  __device__ __forceinline__ Staging(const ProductInput& input, int rows, int chunk)
      : input_(input), chunk_(chunk), statistics_(dynamic_shared<Statistics>()), gain_(row(rows)) {
    if (input.norm.gain != nullptr) fetch(gain_, input.norm.gain, input.depth);
    if (input.norm.bias != nullptr) fetch(gain_ + chunk, input.norm.bias, input.depth);
  }

  __device__ __forceinline__ float* row(int index) const {
    return reinterpret_cast<float*>(statistics_ + kMostRows) + index * chunk_;
  }
  /// What a staged row's parts are multiplied by.
  __device__ __forceinline__ float scale_of(int index) const { return statistics_[index].unscale; }

  /// `source(index)` is a row's number in the input. Ends in a barrier. The rows' scales also leave room for each
  /// thread's `largest`.
  template <class Source>
  __device__ __forceinline__ void stage(int rows, const Source& source, int first, float largest = 0) const {
    for (int r = 0; r < rows; ++r) fetch(row(r), row_of(input_.values, source(r)) + first, input_.depth - first);
    end_copies();
    wait_for_copies<0>();
    for (int r = 0; input_.norm.gain == nullptr && r < rows; ++r) find_largest(r, largest);
    __syncthreads();
    if (input_.norm.gain != nullptr) {
      for (int r = warp_index(); r < rows; r += warp_count()) measure(r);
      __syncthreads();
    }
    const int spans = (chunk_ - 1) / kWarpInputs + 1;
    for (int unit = warp_index(); unit < rows * spans; unit += warp_count())
      split(unit / spans, unit % spans * kWarpInputs, first);
    __syncthreads();
  }

 private:
  static constexpr int kMostRows = ProductArguments::kMostTileRows;
  // A rotation raises no magnitude by more than the root of a span's length.
  static constexpr float kMostGrowth = 16;

  struct Statistics {
    float mean;
    float norm_scale;
    float bound;  ///< of the normed row, rotated or not
    float unscale;
    unsigned largest[kMostWarps];  ///< the bits of each warp's, if there is no norm
  };
  static constexpr int kStatistics = sizeof(Statistics) / sizeof(float);

  // Each thread reads what it has fetched itself, and so needs no barrier.
  __device__ __forceinline__ void find_largest(int r, float largest) const {
    for (int k = 4 * thread_index(); k < chunk_; k += 4 * thread_count()) {
      const auto x = load<float4>(row(r) + k);
      largest = fmaxf(fmaxf(largest, fmaxf(fabsf(x.x), fabsf(x.y))), fmaxf(fabsf(x.z), fabsf(x.w)));
    }
    const unsigned bits = __reduce_max_sync(kAllLanes, __float_as_uint(largest));
    if (lane_index() == 0) statistics_[r].largest[warp_index()] = bits;
  }

  __device__ __forceinline__ float bound_of(int r) const {
    if (input_.norm.gain != nullptr) return statistics_[r].bound;
    const unsigned own = lane_index() < warp_count() ? statistics_[r].largest[lane_index()] : 0;
    return __uint_as_float(__reduce_max_sync(kAllLanes, own)) * (input_.rotated ? kMostGrowth : 1);
  }

  // Pads with zeros.
  __device__ __forceinline__ void fetch(float* to, const float* from, int count) const {
    const bool aligned = reinterpret_cast<std::uintptr_t>(from) % sizeof(float4) == 0;
    for (int k = 4 * thread_index(); k < chunk_; k += 4 * thread_count()) {
      const auto at = [&](int i) { return k + i < count ? from[k + i] : 0; };
      if (aligned && k + 4 <= count) {
        copy_to_shared(to + k, from + k);
      } else {
        store(to + k, make_float4(at(0), at(1), at(2), at(3)));
      }
    }
  }

  template <class Term>
  __device__ __forceinline__ float mean_of(int r, const Term& term) const {
    float sums[4] = {};
    STROP_UNROLL_BY(4)
    for (int k = 4 * lane_index(); k < input_.depth; k += 4 * kWarp) {
      const auto x = load<float4>(row(r) + k);
      sums[0] += term(x.x);
      sums[1] += k + 1 < input_.depth ? term(x.y) : 0;
      sums[2] += k + 2 < input_.depth ? term(x.z) : 0;
      sums[3] += k + 3 < input_.depth ? term(x.w) : 0;
    }
    return warp_sum((sums[0] + sums[1]) + (sums[2] + sums[3])) / static_cast<float>(input_.depth);
  }

  __device__ __forceinline__ void measure(int r) const {
    const float mean = input_.norm.centered ? mean_of(r, [](float x) { return x; }) : 0;
    const float variance = mean_of(r, [&](float x) { return (x - mean) * (x - mean); });
    if (lane_index() != 0) return;
    Statistics& own = statistics_[r];
    own.mean = mean;
    own.norm_scale = rsqrtf(variance + input_.norm.epsilon);
    // No element is larger than the row's length.
    const float length = sqrtf(variance) * own.norm_scale * sqrtf(static_cast<float>(input_.depth));
    own.bound = length * input_.norm.largest_gain + kMostGrowth * input_.norm.largest_bias;
  }

  __device__ __forceinline__ static LaneInputs read(const float* from) {
    const auto low = load<float4>(from);
    const auto high = load<float4>(from + kBlockDepth / 2);
    return {{{low.x, low.y, low.z, low.w}, {high.x, high.y, high.z, high.w}}};
  }

  __device__ __forceinline__ void split(int r, int start, int first) const {
    const int k = start + first_input_of_lane();
    const bool inside = k < chunk_;
    LaneInputs x = inside ? read(row(r) + k) : LaneInputs{};
    if (inside && input_.norm.gain != nullptr) {
      const float mean = statistics_[r].mean, norm_scale = statistics_[r].norm_scale;
      const LaneInputs gain = read(gain_ + k);
      const LaneInputs bias = input_.norm.bias != nullptr ? read(gain_ + chunk_ + k) : LaneInputs{};
      STROP_UNROLL
      for (int i = 0; i < 8; ++i) x[i] = fmaf((x[i] - mean) * norm_scale, gain[i], bias[i]);
    }
    if (input_.rotated) rotate_span(x, first + start, input_.depth, false);
    const unsigned scale = f16_scale_bits(__float_as_uint(bound_of(r)));
    if (k == 0) statistics_[r].unscale = __uint_as_float((254U << 23) - scale);
    if (!inside) return;
    STROP_UNROLL
    for (int i = 0; i < 8; ++i) x[i] *= __uint_as_float(scale);
    uint4 parts[2];
    split_f16(x[0], x[1], parts[0].x, parts[1].x);
    split_f16(x[2], x[3], parts[0].y, parts[1].y);
    split_f16(x[4], x[5], parts[0].z, parts[1].z);
    split_f16(x[6], x[7], parts[0].w, parts[1].w);
    store(row(r) + k, parts[0]);
    store(row(r) + k + kBlockDepth / 2, parts[1]);
  }

  const ProductInput& input_;
  int chunk_;
  Statistics* statistics_;  ///< by row
  float* gain_;             ///< the bias follows
};

}  // namespace strop::cuda
