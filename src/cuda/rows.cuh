#pragma once

#include "cuda/kernel.cuh"

// What the kernels of a model's ops share. Their blocks are whole warps along x.
namespace strop::cuda {

/// Whole warps, as many as give each thread one item.
constexpr unsigned threads_for(int items, unsigned most) {
  const unsigned threads = blocks_for(items, kWarp) * kWarp;
  return threads < most ? threads : most;
}

// Rows go along the grid's x, which alone may pass 65,535.
inline LaunchShape thread_for_each(const RowSpan& rows, int elements) {
  const unsigned threads = threads_for(elements, 256);
  return {{static_cast<unsigned>(rows.most), blocks_for(elements, threads)}, {threads}};
}

__device__ __forceinline__ int own_element() { return static_cast<int>(blockIdx.y * blockDim.x + threadIdx.x); }
__device__ __forceinline__ int lane_index() { return static_cast<int>(threadIdx.x % kWarp); }
__device__ __forceinline__ int warp_index() { return static_cast<int>(threadIdx.x / kWarp); }
__device__ __forceinline__ int warp_count() { return static_cast<int>(blockDim.x / kWarp); }
__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int thread_count() { return static_cast<int>(blockDim.x); }

__device__ __forceinline__ int count_rows(const RowSpan& rows) {
  return rows.last_only ? rows.frame->last_rows : rows.frame->rows;
}

/// How a kernel that was launched early begins. Returns the run's row for a launch's index; negative if it has none.
__device__ __forceinline__ int await_row(const RowSpan& rows, int index) {
  let_next_kernel_start();
  const int count = count_rows(rows);
  wait_for_earlier_kernels();
  return index < count ? index : -1;
}

__device__ __forceinline__ float* row_of(View view, int row) { return view.data + row * view.stride; }

// A score and an id as one number, which is larger for the better of two. 0 is below every score.
using Ranked = std::uint64_t;
constexpr Ranked kAboveAll = ~Ranked{0};
constexpr unsigned kSignBit = 0x80000000U;

__device__ __forceinline__ Ranked rank_of(float score, int id) {
  const unsigned bits = score == 0 ? 0 : __float_as_uint(score);
  return Ranked{(bits & kSignBit) != 0 ? ~bits : bits | kSignBit} << 32 | ~static_cast<unsigned>(id);
}

__device__ __forceinline__ int id_of(Ranked ranked) { return static_cast<int>(~static_cast<unsigned>(ranked)); }

/// The power of two that brings a magnitude, given by its bits, just below 2^15.
constexpr unsigned f16_scale_bits(unsigned magnitude) {
  const unsigned exponent = 268 - (magnitude >> 23 & 0xFF);
  return (exponent < 253 ? exponent : 253) << 23;
}

struct Sum {
  template <class T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

/// Passes over NaN, in whichever order it meets it.
struct Largest {
  __device__ float operator()(float a, float b) const { return fmaxf(a, b); }
  __device__ std::uint64_t operator()(std::uint64_t a, std::uint64_t b) const { return a < b ? b : a; }
};

template <class T>
struct WarpResults {
  T values[1024 / kWarp];
};

/// Joins the lanes that differ in the bits of their numbers from `from` to below `to`. Every lane calls it.
template <class T, class Join>
__device__ __forceinline__ T join_lanes(T value, int from, int to, const Join& join) {
  STROP_UNROLL
  for (int distance = from; distance < to; distance *= 2)
    value = join(value, __shfl_xor_sync(kAllLanes, value, distance));
  return value;
}

/// Every thread of the block calls it, and all get the same bits. It is no barrier for the caller's memory.
template <class T, class Join>
__device__ __forceinline__ T reduce_block(T value, Join join) {
  value = join_lanes(value, 1, kWarp, join);
  if (thread_count() == kWarp) return value;
  auto& results = block_shared<WarpResults<T>>().values;
  if (lane_index() == 0) results[warp_index()] = value;
  __syncthreads();
  value = results[0];
  for (int warp = 1; warp < warp_count(); ++warp) value = join(value, results[warp]);
  __syncthreads();
  return value;
}

__device__ __forceinline__ float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::kIdentity:
      break;
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kSilu:
      return __fdividef(x, 1 + expf(-x));
    case Activation::kGelu:
      return 0.5F * x * (1 + erff(x * 0.70710678F));
    case Activation::kGeluTanh:
      return 0.5F * x * (1 + tanhf(0.79788456F * (x + 0.044715F * x * x * x)));
    case Activation::kTanh:
      return tanhf(x);
    case Activation::kSigmoid:
      return 1 / (1 + expf(-x));
    case Activation::kClampedSwish:
      x = x > kSwigluLimit ? kSwigluLimit : x;
      return x / (1 + expf(-1.702F * x));
    case Activation::kClampedLinear:
      return (x > kSwigluLimit ? kSwigluLimit : x < -kSwigluLimit ? -kSwigluLimit : x) + 1;
  }
  return x;
}

/// Chooses the function once for all.
template <int N>
__device__ __forceinline__ void activate_each(Activation activation, float (&values)[N]) {
  if (activation == Activation::kIdentity) return;
  if (activation == Activation::kSilu) {
    STROP_UNROLL
    for (int i = 0; i < N; ++i) values[i] = activate(Activation::kSilu, values[i]);
    return;
  }
  STROP_UNROLL
  for (int i = 0; i < N; ++i) values[i] = activate(activation, values[i]);
}

/// What an Epilogue reads for one element. Asking for it early hides the wait.
struct Terms {
  float bias = 0;
  float factor_bias = 0;
  float addend = 0;
};

__device__ __forceinline__ Terms terms_of(const Epilogue& e, int row, int column, int first_bias = 0) {
  return {e.bias != nullptr ? e.bias[first_bias + column] : 0,
          e.factor_bias != nullptr ? e.factor_bias[first_bias + column] : 0,
          e.addend.data != nullptr ? row_of(e.addend, row)[column] : 0};
}

/// `factor` is 1 if there is none.
__device__ __forceinline__ float finished(Activation activation, const Terms& terms, float input, float factor) {
  return activate(activation, input + terms.bias) * (factor + terms.factor_bias) + terms.addend;
}

/// One element of a rotated row.
__device__ __forceinline__ float rotated_element(const Rotation& rotation, int row, int column) {
  const float* input = row_of(rotation.input, row) + column;
  const int within = column % rotation.head_size;
  if (within >= 2 * rotation.pairs) return *input;
  const bool is_low = within < rotation.pairs;
  const float* cosine = row_of(rotation.angles, row) + (is_low ? within : within - rotation.pairs);
  const float other = is_low ? -input[rotation.pairs] : input[-rotation.pairs];
  return *input * *cosine + other * cosine[rotation.pairs];
}

}  // namespace strop::cuda
