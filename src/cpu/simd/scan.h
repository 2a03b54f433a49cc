#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// The recurrence over one strip of a head's matrix, which stays in L1 while the rows pass.
template <class V>
class ScanKernel {
 public:
  static void scan(const ScanStrip& strip) {
    const float* from = strip.from;
    for (const ScanRow* row = strip.rows; row != strip.rows + strip.count; ++row, from = strip.to) {
      if (row + 1 != strip.rows + strip.count) prefetch(strip, row[1]);
      Floats added[kVectors];
      Floats recalled[kVectors]{};
      if (strip.corrects) recall(from, row->key, strip.key_size, recalled);
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
        const Floats value = V::load(row->value + strip.first_column + v * V::kLanes, lanes(strip, v));
        added[v] = V::fma(recalled[v], V::all(-row->decay), value) * row->rate;
      }
      if (row->added != nullptr) store(strip, added, row->added);
      row->output != nullptr ? update<true>(strip, from, *row, added) : update<false>(strip, from, *row, added);
    }
  }

 private:
  using Floats = typename V::Floats;
  static constexpr int kVectors = ScanStrip::kColumns / V::kLanes;

  static constexpr std::size_t kLineFloats = 16;

  // Rows lie far apart.
  STROP_INLINE static void prefetch(const ScanStrip& strip, const ScanRow& row) {
    for (std::size_t k = 0; k < strip.key_size; k += kLineFloats) {
      __builtin_prefetch(row.key + k);
      if (row.query != nullptr) __builtin_prefetch(row.query + k);
    }
    STROP_UNROLL for (std::size_t column = 0; column < ScanStrip::kColumns; column += kLineFloats) {
      __builtin_prefetch(row.value + strip.first_column + column);
      if (row.output != nullptr) __builtin_prefetch(row.output + strip.first_column + column, 1);
    }
  }

  STROP_INLINE static typename V::Mask lanes(const ScanStrip& strip, int v) {
    const int count = strip.columns - v * V::kLanes;
    return V::first(count < 0 ? 0 : count > V::kLanes ? V::kLanes : count);
  }

  STROP_INLINE static void store(const ScanStrip& strip, const Floats (&values)[kVectors], float* row) {
    float* out = row + strip.first_column;
    STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
      // Masked stores are slow on AMD.
      if (strip.columns == ScanStrip::kColumns) {
        V::store(out + v * V::kLanes, values[v]);
      } else {
        V::store(out + v * V::kLanes, values[v], lanes(strip, v));
      }
    }
  }

  // Two sets of sums hide the latency of each.
  STROP_INLINE static void recall(const float* state, const float* key, std::size_t size, Floats (&sums)[kVectors]) {
    Floats odd_sums[kVectors]{};
    const auto add = [&](std::size_t k, Floats(&to)[kVectors]) __attribute__((always_inline)) {
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
        to[v] = V::fma(V::load(state + k * ScanStrip::kColumns + v * V::kLanes), V::all(key[k]), to[v]);
      }
    };
    for (std::size_t k = 0; k + 1 < size; k += 2) {
      add(k, sums);
      add(k + 1, odd_sums);
    }
    if (size % 2 != 0) add(size - 1, sums);
    STROP_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] += odd_sums[v];
  }

  // By value: a store might otherwise alias the fields.
  template <bool HasOutput>
  STROP_INLINE static void update(const ScanStrip strip, const float* from, const ScanRow row,
                                  const Floats (&added)[kVectors]) {
    const Floats decay = V::all(row.decay);
    Floats sums[kVectors]{};
    for (std::size_t k = 0; k < strip.key_size; ++k) {
      const Floats key = V::all(row.key[k]);
      const Floats query = V::all(HasOutput ? row.query[k] : 0);
      // A decoding step finds the state in memory, and the next strip lies right behind this one.
      STROP_PREFETCH_FAR(from + (strip.key_size + k) * ScanStrip::kColumns + (HasOutput ? kLineFloats : 0));
      STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
        const std::size_t index = k * ScanStrip::kColumns + v * V::kLanes;
        const Floats state = V::fma(key, added[v], V::load(from + index) * decay);
        V::store(strip.to + index, state);
        if constexpr (HasOutput) sums[v] = V::fma(state, query, sums[v]);
      }
    }
    if constexpr (HasOutput) store(strip, sums, row.output);
  }
};

}  // namespace strop::cpu::simd
