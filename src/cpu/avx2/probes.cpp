#include "cpu/avx2/table.h"
#include "cpu/avx2/vector.h"

namespace strop::cpu::avx2 {
namespace {

// Several streams with software prefetch keep more misses in flight than one plain loop does.
std::uint64_t read(const std::byte* data, std::size_t size) {
  constexpr int kStreams = 4;
  constexpr std::size_t kAhead = 1024;
  const std::size_t length = size / kStreams;
  __m256i checksum = _mm256_setzero_si256();
  for (std::size_t offset = 0; offset < length; offset += 64) {
    STROP_UNROLL for (int stream = 0; stream < kStreams; ++stream) {
      const std::byte* line = data + stream * length + offset;
      __builtin_prefetch(line + kAhead);
      const auto* halves = reinterpret_cast<const __m256i*>(line);
      checksum ^= _mm256_load_si256(halves) ^ _mm256_load_si256(halves + 1);
    }
  }
  return checksum[0] ^ checksum[1] ^ checksum[2] ^ checksum[3];
}

// The empty asm statements keep the compiler from hoisting or merging the work.
template <class Register, class Step>
STROP_INLINE double repeat(std::int64_t rounds, int multiply_adds, Step step) {
  Register sums[Vector::kAccumulators]{};
  Register operand{};
  for (std::int64_t round = 0; round < rounds; ++round) {
    STROP_UNROLL for (Register& sum : sums) {
      asm volatile("" : "+x"(operand));
      Register next = step(sum, operand);
      asm volatile("" : "+x"(next));
      sum = next;
    }
  }
  return 2.0 * multiply_adds * Vector::kAccumulators * static_cast<double>(rounds);
}

double peak_fp32(std::int64_t rounds) {
  return repeat<__m256>(rounds, 8, [](__m256 sum, __m256 x) { return Vector::fma(x, x, sum); });
}

double peak_int8(std::int64_t rounds) {
  return repeat<__m256i>(rounds, 32, [](__m256i sum, __m256i x) {
    return _mm256_add_epi32(sum, _mm256_madd_epi16(_mm256_maddubs_epi16(x, x), x));
  });
}

}  // namespace

void add_probes(Kernels& table) { table.probes = {read, peak_fp32, peak_int8}; }

}  // namespace strop::cpu::avx2
