#pragma once

#include "cpu/kernels.h"
#include "cpu/kv_tile.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// Expands quantised keys and values. An object of Levels<Bits> turns the code in the low bits of each lane into its
/// level, and Levels<8>::widen does so for bytes in memory.
template <class V, template <int> class Levels>
class KvExpansion {
 public:
  static void add_to(Kernels& table) {
    table.expand_keys = expand<Keys>;
    table.expand_values = expand<Values>;
  }

 private:
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  template <int Bits>
  struct Keys {
    static void run(const KvTile tile, float* out) {
      constexpr int kPerWord = 32 / Bits;
      constexpr int kVectors = kPanelWidth / V::kLanes;
      constexpr int kRowBytes = kVectors * sizeof(Words);
      const Levels<Bits> levels;
      for (int position = 0; position < tile.positions; position += kPanelWidth) {
        const std::byte* panel = tile.data + position * tile.position_bytes;
        const std::byte* codes = panel + kPanelWidth * sizeof(BF16) + tile.first_dimension / kPerWord * kRowBytes;
        Floats scales[kVectors];
        STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
          scales[v] = V::load(reinterpret_cast<const BF16*>(panel) + v * V::kLanes);
        }
        float* row = out + position * KvTile::kSide;
        __builtin_prefetch(panel + tile.prefetch_bytes);
        for (int dimension = 0; dimension < tile.dimensions; dimension += kPerWord, codes += kRowBytes) {
          __builtin_prefetch(codes + tile.prefetch_bytes);
          Words words[kVectors];
          STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
            __builtin_memcpy(words + v, codes + v * sizeof(Words), sizeof(Words));
          }
          STROP_UNROLL for (int i = 0; i < kPerWord; ++i, row += kPanelWidth) {
            STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
              V::store(row + v * V::kLanes, levels(words[v] >> i * Bits) * scales[v]);
            }
          }
        }
      }
    }
  };

  template <int Bits>
  struct Values {
    static void run(const KvTile tile, float* out) {
      // A step takes a word of codes, or a vector of q8.
      constexpr int kVectors = Bits == 8 ? 1 : 32 / Bits / V::kLanes;
      const Levels<Bits> levels;
      Words shifts{};
      STROP_UNROLL for (int lane = 0; lane < V::kLanes; ++lane) shifts[lane] = lane * Bits;
      for (int position = 0; position < tile.positions; ++position, out += KvTile::kSide) {
        const std::byte* row = tile.data + position * tile.position_bytes;
        const std::byte* codes = row + sizeof(BF16) + tile.first_dimension * Bits / 8;
        __builtin_prefetch(codes + tile.prefetch_bytes);
        const Floats scale = V::all(to_float(*reinterpret_cast<const BF16*>(row)));
        _Pragma("GCC unroll 2") for (int i = 0; i < tile.dimensions; i += kVectors * V::kLanes) {
          if constexpr (Bits == 8) {
            V::store(out + i, levels.widen(codes + i) * scale);
          } else {
            std::int32_t word = 0;
            __builtin_memcpy(&word, codes + static_cast<unsigned>(i) * Bits / 8, sizeof word);
            const Words lanes = (Words{} + word) >> shifts;
            STROP_UNROLL for (int v = 0; v < kVectors; ++v) {
              V::store(out + i + v * V::kLanes, levels(lanes >> v * V::kLanes * Bits) * scale);
            }
          }
        }
      }
    }
  };

  template <template <int> class Part>
  static void expand(const KvTile& tile, float* out) {
    if (tile.format == KvFormat::kQ8) return Part<8>::run(tile, out);
    if (tile.format == KvFormat::kQ4) return Part<4>::run(tile, out);
    if (tile.format == KvFormat::kQ2) return Part<2>::run(tile, out);
    Part<1>::run(tile, out);
  }
};

}  // namespace strop::cpu::simd
