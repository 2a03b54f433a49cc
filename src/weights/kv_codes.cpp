#include "weights/kv_codes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "base/arithmetic.h"

namespace strop {
namespace {

// Without these, a constant vector would become one outlier.
constexpr std::array<float, kKvSignPeriod> kKvRotationSigns = [] {
  std::array<float, kKvSignPeriod> signs{};
  std::uint32_t state = 1;
  for (float& sign : signs) {
    state = state * 1664525U + 1013904223U;
    sign = state >> 31 != 0 ? -1 : 1;
  }
  return signs;
}();

// Also divides by the root of the size, which makes the Hadamard transform beside it orthogonal.
void change_signs(float* values, int size) {
  const float factor = 1 / std::sqrt(static_cast<float>(size));
  const int run = std::min(size, kKvSignPeriod);
  for (int first = 0; first < size; first += run) {
    for (int i = 0; i < run; ++i) values[first + i] *= factor * kKvRotationSigns[i];
  }
}

void butterflies(float* __restrict low, float* __restrict high, int count) {
  for (int i = 0; i < count; ++i) {
    const float sum = low[i] + high[i];
    high[i] = low[i] - high[i];
    low[i] = sum;
  }
}

// Of a power of two.
void hadamard(float* values, int size) {
  int half = 1;
  // Constant counts let the compiler unroll the short stages.
  if (size >= 16) {
    for (float* run = values; run < values + size; run += 16) {
      for (int i = 0; i < 16; i += 2) butterflies(run + i, run + i + 1, 1);
      for (int i = 0; i < 16; i += 4) butterflies(run + i, run + i + 2, 2);
      for (int i = 0; i < 16; i += 8) butterflies(run + i, run + i + 4, 4);
      butterflies(run, run + 8, 8);
    }
    half = 16;
  }
  for (; half < size; half *= 2) {
    for (int i = 0; i < size; i += 2 * half) butterflies(values + i, values + i + half, half);
  }
}

// Hands each run of values to `code_of` in a loop that the compiler vectorises, and packs the results.
template <int Bits, class CodeOf>
void pack_codes(const float* values, int size, std::uint32_t* words, const CodeOf& code_of) {
  constexpr int kRun = 32;
  constexpr int kPerWord = 32 / Bits;
  for (int first = 0; first < size; first += kRun) {
    const int count = std::min(kRun, size - first);
    std::uint32_t codes[kRun] = {};
    for (int i = 0; i < count; ++i) codes[i] = code_of(values[first + i]);
    for (int start = 0; start < round_up(count, 8); start += kPerWord) {
      std::uint32_t word = 0;
      for (int i = 0; i < kPerWord; ++i) word |= codes[start + i] << (i * Bits);
      *words++ = word;
    }
  }
}

BF16 encode_bytes(const float* values, int size, std::uint32_t* words) {
  float largest = 0;
  for (int i = 0; i < size; ++i) largest = std::max(largest, std::abs(values[i]));
  // The margin covers the scale's own rounding.
  const BF16 scale = to_bf16(largest * (1.004F / 127));
  const float inverse = 1 / to_float(scale);
  pack_codes<8>(values, size, words, [&](float value) {
    return static_cast<std::uint32_t>(static_cast<int>(value * inverse + std::copysign(0.5F, value))) & 0xFFU;
  });
  return scale;
}

template <int Count>
BF16 encode_levels(const float (&magnitudes)[Count], KvFit fit, const float* values, int size, double energy,
                   std::uint32_t* words) {
  const auto deviation = static_cast<float>(std::sqrt(energy / size));
  constexpr int kBits = std::bit_width(unsigned{Count});
  pack_codes<kBits>(values, size, words, [&](float value) {
    std::uint32_t code = value < 0 ? Count : 0;
    for (int i = 1; i < Count; ++i) code += std::abs(value) > deviation * (0.5F * (magnitudes[i - 1] + magnitudes[i]));
    return code;
  });
  double sum = 0;
  for (int i = 0; i < size; ++i) {
    const float magnitude = magnitudes[(words[i / (32 / kBits)] >> (i % (32 / kBits) * kBits)) % Count];
    sum += magnitude * (fit == KvFit::kUnbiased ? std::abs(values[i]) : magnitude);
  }
  return to_bf16(static_cast<float>(fit == KvFit::kUnbiased ? energy / sum : std::sqrt(energy / sum)));
}

}  // namespace

int kv_words(KvFormat format, int size) { return ceil_div(round_up(size, 8) * kv_bits(format), 32); }

std::span<const float, kKvSignPeriod> kv_rotation_signs() { return kKvRotationSigns; }

// A size that is no power of two takes two transforms, which overlap.
void hadamard_rotate(float* values, int size) {
  const auto run = static_cast<int>(std::bit_floor<unsigned>(size));
  change_signs(values, run);
  hadamard(values, run);
  if (run == size) return;
  change_signs(values + size - run, run);
  hadamard(values + size - run, run);
}

void hadamard_rotate_back(float* values, int size) {
  const auto run = static_cast<int>(std::bit_floor<unsigned>(size));
  if (run != size) {
    hadamard(values + size - run, run);
    change_signs(values + size - run, run);
  }
  hadamard(values, run);
  change_signs(values, run);
}

BF16 encode_kv(KvFormat format, KvFit fit, const float* values, int size, std::uint32_t* words) {
  // Below this, a scale or its inverse might leave fp32's range.
  constexpr double kLeastEnergy = 1e-50;
  double energy = 0;
  for (int i = 0; i < size; ++i) energy += static_cast<double>(values[i]) * values[i];
  if (!std::isfinite(energy) || energy < kLeastEnergy) {
    std::fill_n(words, kv_words(format, size), 0);
    return to_bf16(std::isfinite(energy) ? 0 : std::numeric_limits<float>::quiet_NaN());
  }
  if (format == KvFormat::kQ8) return encode_bytes(values, size, words);
  if (format == KvFormat::kQ4) return encode_levels(kKvMagnitudes4, fit, values, size, energy, words);
  if (format == KvFormat::kQ2) return encode_levels(kKvMagnitudes2, fit, values, size, energy, words);
  return encode_levels(kKvMagnitudes1, fit, values, size, energy, words);
}

float kv_level(KvFormat format, std::uint32_t code) {
  if (format == KvFormat::kQ8) return static_cast<std::int8_t>(code & 0xFFU);
  const std::uint32_t sign = 1U << (kv_bits(format) - 1);
  const float* magnitudes = format == KvFormat::kQ4   ? kKvMagnitudes4
                            : format == KvFormat::kQ2 ? kKvMagnitudes2
                                                      : kKvMagnitudes1;
  return (code & sign) != 0 ? -magnitudes[code % sign] : magnitudes[code % sign];
}

}  // namespace strop
