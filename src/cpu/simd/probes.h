#pragma once

#include "cpu/kernels.h"
#include "cpu/simd/macros.h"

namespace strop::cpu::simd {

/// The ceilings of an ISA. V::dot is its quickest way to sum full int8 products in int32.
template <class V>
class ProbeLoops {
 public:
  static void add_to(Kernels& table) { table.probes = {read, peak_fp32, peak_int8}; }

 private:
  using Floats = typename V::Floats;
  using Words = typename V::Words;

  // Several streams with software prefetch keep more misses in flight than one plain loop does.
  static std::uint64_t read(const std::byte* data, std::size_t size, std::size_t ahead) {
    constexpr int kStreams = 4;
    constexpr std::size_t kLine = 64;
    const std::size_t length = size / kStreams;
    Words checksum{};
    for (std::size_t offset = 0; offset < length; offset += kLine) {
      STROP_UNROLL for (int stream = 0; stream < kStreams; ++stream) {
        const std::byte* line = data + stream * length + offset;
        STROP_PREFETCH_FAR(line + ahead);
        Words mixed{};
        STROP_UNROLL for (std::size_t v = 0; v < kLine / sizeof(Words); ++v) {
          mixed ^= reinterpret_cast<const Words*>(line)[v];
        }
        checksum ^= mixed;
      }
    }
    std::uint32_t folded = 0;
    for (int lane = 0; lane < V::kLanes; ++lane) folded ^= checksum[lane];
    return folded;
  }

  // Pinning keeps the compiler from hoisting or merging the work.
  template <class Register, class Operand, class Step>
  STROP_INLINE static double repeat(std::int64_t rounds, int multiply_adds, Step step) {
    Register sums[V::kAccumulators]{};
    Register weights{};
    Operand inputs{};
    STROP_PIN(inputs);
    for (std::int64_t round = 0; round < rounds; ++round) {
      _Pragma("GCC unroll 32") for (Register& sum : sums) {
        STROP_PIN(weights);
        Register next = step(sum, weights, inputs);
        STROP_PIN(next);
        sum = next;
      }
    }
    return 2.0 * multiply_adds * V::kAccumulators * static_cast<double>(rounds);
  }

  static double peak_fp32(std::int64_t rounds) {
    return repeat<Floats, Floats>(rounds, V::kLanes, [](Floats sum, Floats w, Floats x) { return V::fma(w, x, sum); });
  }

  static double peak_int8(std::int64_t rounds) {
    using Word = decltype(V::input_word(nullptr));
    return repeat<Words, Word>(rounds, 4 * V::kLanes, [](Words sum, Words w, Word x) { return V::dot(sum, w, x); });
  }
};

}  // namespace strop::cpu::simd
