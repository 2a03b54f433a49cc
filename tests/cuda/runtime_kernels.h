#pragma once

#include <cstdint>

#include "cuda/driver.h"

namespace strop::cuda::test {

/// values[i] += amount
void add_to_each(Stream& stream, int* values, int count, int amount);

/// Reverses each block of `count` values, through dynamic shared memory.
void reverse_blocks(Stream& stream, int* values, unsigned blocks, unsigned count);

/// What each thread of a block of 64 learns from the others, when each passes its own number.
struct Exchanges {
  int broadcast, butterfly, down, up, votes;
  unsigned ballot;
  float sum, max;
};
void exchange(Stream& stream, Exchanges* out);

/// A value rounded to 16 bits both ways, and widened again.
struct Rounded {
  std::uint16_t f16, bf16;
  float from_f16, from_bf16;
};
void round_each(Stream& stream, const float* values, Rounded* out, unsigned count);

}  // namespace strop::cuda::test
