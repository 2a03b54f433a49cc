#include "cuda/kernel.cuh"
#include "runtime_kernels.h"

namespace strop::cuda::test {
namespace {

struct Values {
  int* data;
  unsigned count;
  int amount;
};

__global__ void add_kernel(Values values) {
  const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < values.count) values.data[i] += values.amount;
}

__global__ void reverse_kernel(Values values) {
  int* const staged = dynamic_shared<int>();
  int* const own = values.data + blockIdx.y * values.count;
  for (unsigned i = threadIdx.x; i < values.count; i += blockDim.x) staged[i] = own[i];
  __syncthreads();
  for (unsigned i = threadIdx.x; i < values.count; i += blockDim.x) own[i] = staged[values.count - 1 - i];
}

struct Exchanging {
  Exchanges* out;
};

__global__ void exchange_kernel(Exchanging exchanging) {
  Exchanges* const out = exchanging.out;
  const int self = threadIdx.y * blockDim.x + threadIdx.x;
  out[self] = {__shfl_sync(kAllLanes, self, 3, 8),       __shfl_xor_sync(kAllLanes, self, 5),
               __shfl_down_sync(kAllLanes, self, 2, 16), __shfl_up_sync(kAllLanes, self, 1),
               __syncthreads_count(self % 3 == 0),       __ballot_sync(kAllLanes, self % 4 == 1),
               warp_sum(static_cast<float>(self)),       warp_max(static_cast<float>(self))};
}

struct Rounding {
  const float* values;
  Rounded* out;
};

__global__ void round_kernel(Rounding rounding) {
  const float value = rounding.values[threadIdx.x];
  const std::uint16_t f16 = to_f16_bits(value), bf16 = to_bf16_bits(value);
  rounding.out[threadIdx.x] = {f16, bf16, from_f16(f16), from_bf16(bf16)};
}

}  // namespace

void add_to_each(Stream& stream, int* values, int count, int amount) {
  launch(stream, "add", add_kernel, {{blocks_for(count, 64)}, {64}}, {values, static_cast<unsigned>(count), amount});
}

void reverse_blocks(Stream& stream, int* values, unsigned blocks, unsigned count) {
  launch(stream, "reverse", reverse_kernel, {{1, blocks}, {96}, count * sizeof(int)}, {values, count, 0});
}

void exchange(Stream& stream, Exchanges* out) { launch(stream, "exchange", exchange_kernel, {{1}, {16, 4}}, {out}); }

void round_each(Stream& stream, const float* values, Rounded* out, unsigned count) {
  launch(stream, "round", round_kernel, {{1}, {count}}, {values, out});
}

}  // namespace strop::cuda::test
