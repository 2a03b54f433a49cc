#pragma once

#include "cuda/kernel.cuh"

namespace strop::cuda {

/// Reads up to four consecutive floats, and gives 0 for those that are not among the first `count`.
/// `aligned` says that data + offset is a multiple of 16 bytes.
__device__ __forceinline__ float4 load_quad(const float* data, std::size_t offset, int count, bool aligned) {
  if (aligned && count >= 4) return load<float4>(data + offset);
  return make_float4(count > 0 ? data[offset] : 0, count > 1 ? data[offset + 1] : 0, count > 2 ? data[offset + 2] : 0,
                     count > 3 ? data[offset + 3] : 0);
}

__device__ __forceinline__ void store_quad(float* data, std::size_t offset, int count, bool aligned, float4 quad) {
  if (aligned && count >= 4) return store(data + offset, quad);
  if (count > 0) data[offset] = quad.x;
  if (count > 1) data[offset + 1] = quad.y;
  if (count > 2) data[offset + 2] = quad.z;
  if (count > 3) data[offset + 3] = quad.w;
}

/// Whether every fourth column of a matrix starts on 16 bytes.
inline bool quads_aligned(const float* data, std::size_t stride) {
  return reinterpret_cast<std::uintptr_t>(data) % 16 == 0 && stride % 4 == 0;
}

/// A block's kRows x kColumns outputs of an fp32 product, of which each thread holds kOwnRows x kOwnColumns in
/// registers. Every output is one chain of fused multiply-adds along the depth, so no size here changes a result.
template <int kRows, int kColumns, int kDepth, int kOwnRows, int kOwnColumns>
class BlockTile {
 public:
  static constexpr int kThreads = kRows / kOwnRows * (kColumns / kOwnColumns);

  /// Adds `steps` slices of kDepth. `left(step, row, k)` gives four inputs of a row from k on, and
  /// `right(step, k, column)` four weights from that column on. While one slice is multiplied from shared memory, the
  /// next is on its way into registers.
  template <class Left, class Right>
  __device__ __forceinline__ void accumulate(int steps, Left left, Right right) {
    Slice(&slices)[2] = block_shared<Slice[2]>();
    Fetched fetched;
    if (steps > 0) fetch(0, left, right, fetched);
    for (int step = 0; step < steps; ++step) {
      Slice& slice = slices[step % 2];
      stage(fetched, slice);
      // One barrier is enough: a thread that passes it finds the other slice free.
      __syncthreads();
      if (step + 1 < steps) fetch(step + 1, left, right, fetched);
      multiply(slice);
    }
  }

  /// Calls `write(row, column, quad)` for this thread's sums, four columns at a time.
  template <class Write>
  __device__ __forceinline__ void drain(Write write) const {
    STROP_UNROLL
    for (int i = 0; i < kOwnRows; ++i) {
      STROP_UNROLL
      for (int j = 0; j < kOwnColumns; j += 4) {
        write(row(i), column(j), make_float4(sums_[i][j], sums_[i][j + 1], sums_[i][j + 2], sums_[i][j + 3]));
      }
    }
  }

 private:
  static constexpr int kAcross = kColumns / kOwnColumns;
  static constexpr int kDown = kRows / kOwnRows;
  static constexpr int kRowRun = kOwnRows < 4 ? kOwnRows : 4;
  static constexpr int kLeftQuads = kRows * kDepth / 4 / kThreads;
  static constexpr int kRightQuads = kColumns * kDepth / 4 / kThreads;
  static_assert(kAcross % 8 == 0 && kDown % 4 == 0 && kOwnColumns % 4 == 0);
  static_assert(kLeftQuads * 4 * kThreads == kRows * kDepth && kRightQuads * 4 * kThreads == kColumns * kDepth);

  struct alignas(16) Slice {
    float left[kDepth][kRows + 4];  // transposed; the padding spreads those writes over the banks
    float right[kDepth][kColumns];
  };
  struct Fetched {
    float4 left[kLeftQuads];
    float4 right[kRightQuads];
  };
  template <int kCount>
  struct alignas(4 * kCount) Run {
    float values[kCount];
  };

  // A warp is 4 threads down and 8 across, and a thread's outputs come in runs that lie apart. So a warp reads
  // consecutive words of shared memory.
  __device__ __forceinline__ int row(int i) const { return (i / kRowRun * kDown + down_) * kRowRun + i % kRowRun; }
  __device__ __forceinline__ int column(int j) const { return (j / 4 * kAcross + across_) * 4; }

  template <class Left, class Right>
  __device__ __forceinline__ static void fetch(int step, Left& left, Right& right, Fetched& fetched) {
    STROP_UNROLL
    for (int i = 0; i < kLeftQuads; ++i) {
      const unsigned first = 4 * (i * kThreads + threadIdx.x);
      fetched.left[i] = left(step, first / kDepth, first % kDepth);
    }
    STROP_UNROLL
    for (int i = 0; i < kRightQuads; ++i) {
      const unsigned first = 4 * (i * kThreads + threadIdx.x);
      fetched.right[i] = right(step, first / kColumns, first % kColumns);
    }
  }

  __device__ __forceinline__ static void stage(const Fetched& fetched, Slice& slice) {
    STROP_UNROLL
    for (int i = 0; i < kLeftQuads; ++i) {
      const unsigned first = 4 * (i * kThreads + threadIdx.x), r = first / kDepth, k = first % kDepth;
      slice.left[k][r] = fetched.left[i].x;
      slice.left[k + 1][r] = fetched.left[i].y;
      slice.left[k + 2][r] = fetched.left[i].z;
      slice.left[k + 3][r] = fetched.left[i].w;
    }
    STROP_UNROLL
    for (int i = 0; i < kRightQuads; ++i) {
      const unsigned first = 4 * (i * kThreads + threadIdx.x);
      store(&slice.right[first / kColumns][first % kColumns], fetched.right[i]);
    }
  }

  __device__ __forceinline__ void multiply(const Slice& slice) {
    STROP_UNROLL
    for (int k = 0; k < kDepth; ++k) {
      Run<kRowRun> inputs[kOwnRows / kRowRun];
      Run<4> weights[kOwnColumns / 4];
      STROP_UNROLL
      for (int i = 0; i < kOwnRows; i += kRowRun) inputs[i / kRowRun] = load<Run<kRowRun>>(&slice.left[k][row(i)]);
      STROP_UNROLL
      for (int j = 0; j < kOwnColumns; j += 4) weights[j / 4] = load<Run<4>>(&slice.right[k][column(j)]);
      STROP_UNROLL
      for (int i = 0; i < kOwnRows; ++i) {
        STROP_UNROLL
        for (int j = 0; j < kOwnColumns; ++j) {
          sums_[i][j] = fmaf(inputs[i / kRowRun].values[i % kRowRun], weights[j / 4].values[j % 4], sums_[i][j]);
        }
      }
    }
  }

  const int across_ = threadIdx.x / kWarp % (kAcross / 8) * 8 + threadIdx.x % 8;
  const int down_ = threadIdx.x / kWarp / (kAcross / 8) * 4 + threadIdx.x % kWarp / 8;
  float sums_[kOwnRows][kOwnColumns] = {};
};

}  // namespace strop::cuda
