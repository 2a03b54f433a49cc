#pragma once

#include "cuda/kernel.cuh"
#include "cuda/row_ops.h"

// What the kernels of a model's ops share. Their blocks are whole warps along x.
namespace strop::cuda {

/// Whole warps, as many as give each thread one item.
constexpr unsigned threads_for(int items, unsigned most) {
  const unsigned threads = blocks_for(items, kWarp) * kWarp;
  return threads < most ? threads : most;
}

__device__ __forceinline__ int thread_index() { return static_cast<int>(threadIdx.x); }
__device__ __forceinline__ int thread_count() { return static_cast<int>(blockDim.x); }

__device__ __forceinline__ int count_rows(const RowSpan& rows) {
  return rows.last_only ? rows.frame->last_rows : rows.frame->rows;
}

/// The run's row for a launch's index; negative if it has none.
__device__ __forceinline__ int row_at(const RowSpan& rows, int index) { return index < count_rows(rows) ? index : -1; }

__device__ __forceinline__ float* row_of(View view, int row) { return view.data + row * view.stride; }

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

template <class T, int N>
struct WarpResults {
  T values[1024 / kWarp][N];
};

/// Every thread of the block calls it, and all get the same bits. It is no barrier for the caller's memory.
template <class T, int N, class Join>
__device__ __forceinline__ void reduce_each(T (&values)[N], Join join) {
  STROP_UNROLL
  for (int i = 0; i < N; ++i) {
    STROP_UNROLL
    for (int distance = kWarp / 2; distance > 0; distance /= 2) {
      values[i] = join(values[i], __shfl_xor_sync(kAllLanes, values[i], distance));
    }
  }
  if (thread_count() == kWarp) return;
  auto& results = block_shared<WarpResults<T, N>>().values;
  STROP_UNROLL
  for (int i = 0; i < N; ++i) {
    if (thread_index() % kWarp == 0) results[thread_index() / kWarp][i] = values[i];
  }
  __syncthreads();
  STROP_UNROLL
  for (int i = 0; i < N; ++i) {
    values[i] = results[0][i];
    for (int warp = 1; warp < thread_count() / kWarp; ++warp) values[i] = join(values[i], results[warp][i]);
  }
  __syncthreads();
}

template <class T, class Join>
__device__ __forceinline__ T reduce_block(T value, Join join) {
  T values[1] = {value};
  reduce_each(values, join);
  return values[0];
}

/// The statistics of N rows. Every thread of the block makes one.
template <int N>
struct Normalizer {
  float mean[N] = {};
  float scale[N] = {};

  __device__ __forceinline__ void measure(const NormGroup& group, const float* const (&inputs)[N]) {
    const auto width = static_cast<float>(group.width);
    if (group.centered) {
      for (int k = thread_index(); k < group.width; k += thread_count()) {
        STROP_UNROLL
        for (int r = 0; r < N; ++r) mean[r] += inputs[r][k];
      }
      reduce_each(mean, Sum{});
      STROP_UNROLL
      for (int r = 0; r < N; ++r) mean[r] /= width;
    }
    for (int k = thread_index(); k < group.width; k += thread_count()) {
      STROP_UNROLL
      for (int r = 0; r < N; ++r) scale[r] = fmaf(inputs[r][k] - mean[r], inputs[r][k] - mean[r], scale[r]);
    }
    reduce_each(scale, Sum{});
    STROP_UNROLL
    for (int r = 0; r < N; ++r) scale[r] = rsqrtf(scale[r] / width + group.epsilon);
  }

  __device__ __forceinline__ float apply(const NormGroup& group, int r, int k, float value) const {
    return fmaf((value - mean[r]) * scale[r], group.gain[k], group.bias != nullptr ? group.bias[k] : 0.0F);
  }
};

__device__ __forceinline__ float activate(Activation activation, float x) {
  switch (activation) {
    case Activation::kIdentity:
      break;
    case Activation::kRelu:
      return x < 0 ? 0 : x;
    case Activation::kSilu:
      return x / (1 + expf(-x));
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

/// `factor` is 1 if there is none.
__device__ __forceinline__ void finish_element(const Epilogue& e, int row, int column, float input, float factor) {
  if (e.bias != nullptr) input += e.bias[column];
  if (e.factor_bias != nullptr) factor += e.factor_bias[column];
  float value = activate(e.activation, input) * factor;
  if (e.addend.data != nullptr) value += row_of(e.addend, row)[column];
  row_of(e.output, row)[column] = value;
}

}  // namespace strop::cuda
