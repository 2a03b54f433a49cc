#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <vector>

#include "base/arithmetic.h"
#include "base/float16.h"

// The loops are always inlined, so that codec.cpp can compile them once for each ISA.

namespace strop::store {

/// A row is int8 codes, a bf16 scale for each block, and the row's largest values as bf16 with their columns. Those
/// take no part in the scales, so an outlier channel does not coarsen its neighbours.
struct Q8Row {
  static constexpr std::size_t kBlock = 32;
  static constexpr std::size_t kMaxWidth = 65536;
  /// Nearer to the largest float, a rounded value could overflow.
  static constexpr float kLimit = 1e38F;

  explicit Q8Row(std::size_t columns)
      : width(columns),
        blocks(ceil_div(width, kBlock)),
        outliers(std::min(width, std::max<std::size_t>(4, ceil_div(width, 64)))),
        code_bytes(round_up(width, 2)) {}

  std::size_t bytes() const { return code_bytes + 2 * blocks + 4 * outliers; }

  std::size_t width;
  std::size_t blocks;
  std::size_t outliers;
  std::size_t code_bytes;
};

struct Q8Scratch {
  std::vector<float> values;
  std::vector<std::int8_t> codes;
  std::vector<std::uint32_t> peaks;
  std::vector<std::uint64_t> ranked;
};

/// These order as the magnitudes do, with NaN above infinity, and their maximum vectorises.
[[gnu::always_inline]] inline std::uint32_t magnitude_bits(float value) {
  return std::bit_cast<std::uint32_t>(value) & 0x7FFFFFFFU;
}

[[gnu::always_inline]] inline std::uint32_t block_peak(const float* block) {
  std::uint32_t peak = 0;
#pragma GCC unroll 1
  for (std::size_t i = 0; i < Q8Row::kBlock; ++i) peak = std::max(peak, magnitude_bits(block[i]));
  return peak;
}

/// Leaves the columns of the largest magnitudes in `scratch.ranked`, in rising order. Ties go to the lower column.
inline void choose_outliers(const Q8Row& row, Q8Scratch& scratch) {
  std::vector<std::uint64_t>& ranked = scratch.ranked;
  const auto keep_largest = [&] {
    std::nth_element(ranked.begin(), ranked.begin() + row.outliers - 1, ranked.end(), std::greater());
    ranked.resize(row.outliers);
  };
  // The k-th largest value is at least the k-th largest block's peak, which rules out nearly all the others.
  std::uint64_t least = 0;
  if (row.blocks >= row.outliers) {
    ranked.assign(scratch.peaks.begin(), scratch.peaks.end());
    keep_largest();
    least = ranked.back();
  }
  ranked.clear();
  for (std::size_t block = 0; block < row.blocks; ++block) {
    if (scratch.peaks[block] < least) continue;
    const std::size_t end = std::min(row.width, (block + 1) * Q8Row::kBlock);
    for (std::size_t column = block * Q8Row::kBlock; column < end; ++column) {
      const std::uint64_t magnitude = magnitude_bits(scratch.values[column]);
      if (magnitude >= least) ranked.push_back(magnitude << 16 | (0xFFFFU - column));
    }
  }
  keep_largest();
  for (std::uint64_t& key : ranked) key = 0xFFFFU - (key & 0xFFFFU);
  std::sort(ranked.begin(), ranked.end());
}

/// Returns false if a value is NaN or reaches kLimit.
[[gnu::always_inline]] inline bool encode_q8(const float* in, std::size_t width, std::byte* out) {
  static thread_local Q8Scratch reused;
  Q8Scratch& scratch = reused;
  const Q8Row row(width);
  scratch.values.assign(in, in + width);
  scratch.values.resize(row.blocks * Q8Row::kBlock);
  scratch.codes.resize(scratch.values.size());
  scratch.peaks.resize(row.blocks);
  float* values = scratch.values.data();
  for (std::size_t block = 0; block < row.blocks; ++block) {
    scratch.peaks[block] = block_peak(values + block * Q8Row::kBlock);
    if (scratch.peaks[block] >= magnitude_bits(Q8Row::kLimit)) return false;
  }

  auto* scales = reinterpret_cast<std::uint16_t*>(out + row.code_bytes);
  std::uint16_t* outliers = scales + row.blocks;
  std::uint16_t* columns = outliers + row.outliers;
  choose_outliers(row, scratch);
  for (std::size_t i = 0; i < row.outliers; ++i) {
    columns[i] = static_cast<std::uint16_t>(scratch.ranked[i]);
    outliers[i] = to_bf16(values[columns[i]]).bits;
    values[columns[i]] = 0;
  }

  for (std::size_t block = 0; block < row.blocks; ++block) {
    const float* __restrict source = values + block * Q8Row::kBlock;
    std::int8_t* __restrict codes = scratch.codes.data() + block * Q8Row::kBlock;
    const float step = std::max(std::bit_cast<float>(block_peak(source)) / 127, 0x1p-126F);
    // Rounded up, so that no code passes 127.
    scales[block] = static_cast<std::uint16_t>((std::bit_cast<std::uint32_t>(step) + 0xFFFFU) >> 16);
    const float inverse = 1 / to_float(BF16{scales[block]});
    // The sum's last place is 1, so the addition rounds and the low byte is the code.
#pragma GCC unroll 1
    for (std::size_t i = 0; i < Q8Row::kBlock; ++i) {
      codes[i] = static_cast<std::int8_t>(std::bit_cast<std::uint32_t>(source[i] * inverse + 0x1.8p23F));
    }
  }
  std::copy_n(scratch.codes.data(), row.code_bytes, reinterpret_cast<std::int8_t*>(out));
  return true;
}

[[gnu::always_inline]] inline void decode_q8(const std::byte* __restrict in, std::size_t width, float* __restrict out) {
  const Q8Row row(width);
  const auto* codes = reinterpret_cast<const std::int8_t*>(in);
  const auto* scales = reinterpret_cast<const std::uint16_t*>(in + row.code_bytes);
  std::size_t first = 0;
  for (; first + Q8Row::kBlock <= width; first += Q8Row::kBlock) {
    const float scale = to_float(BF16{scales[first / Q8Row::kBlock]});
#pragma GCC unroll 1
    for (std::size_t i = 0; i < Q8Row::kBlock; ++i) out[first + i] = static_cast<float>(codes[first + i]) * scale;
  }
  for (; first < width; ++first) out[first] = static_cast<float>(codes[first]) * to_float(BF16{scales[row.blocks - 1]});

  const std::uint16_t* outliers = scales + row.blocks;
  const std::uint16_t* columns = outliers + row.outliers;
  for (std::size_t i = 0; i < row.outliers; ++i) {
    if (columns[i] < width) out[columns[i]] = to_float(BF16{outliers[i]});  // a damaged file may hold any column
  }
}

}  // namespace strop::store
