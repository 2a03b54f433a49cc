#include "store/codec.h"

#include <cmath>
#include <cstring>
#include <string_view>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "store/q8.h"
#include "strop/runtime.h"

namespace strop::store {
namespace {

bool encode_f32(const float* in, std::size_t width, std::byte* out) {
  std::memcpy(out, in, width * sizeof(float));
  return true;
}

void decode_f32(const std::byte* in, std::size_t width, float* out) { std::memcpy(out, in, width * sizeof(float)); }

template <class Half>
[[gnu::always_inline]] inline void widen_halves(const std::byte* in, std::size_t width, float* out) {
  const auto* halves = reinterpret_cast<const std::uint16_t*>(in);
  for (std::size_t i = 0; i < width; ++i) out[i] = to_float(Half{halves[i]});
}

bool encode_f16(const float* in, std::size_t width, std::byte* out) {
  auto* halves = reinterpret_cast<std::uint16_t*>(out);
  for (std::size_t i = 0; i < width; ++i) {
    if (!can_hold(Dtype::kF16, in[i])) return false;
    halves[i] = to_f16(in[i]).bits;
  }
  return true;
}

[[gnu::always_inline]] inline bool encode_bf16(const float* in, std::size_t width, std::byte* out) {
  constexpr std::uint32_t kRoundsToInfinity = 0x7F7F8000;
  auto* halves = reinterpret_cast<std::uint16_t*>(out);
  std::uint32_t peak = 0;
  for (std::size_t i = 0; i < width; ++i) {
    const auto bits = std::bit_cast<std::uint32_t>(in[i]);
    halves[i] = static_cast<std::uint16_t>((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
    peak = std::max(peak, magnitude_bits(in[i]));
  }
  if (peak < kRoundsToInfinity) return true;
  for (std::size_t i = 0; i < width; ++i) {
    if (!can_hold(Dtype::kBF16, in[i])) return false;
    halves[i] = to_bf16(in[i]).bits;
  }
  return true;
}

template <class Bits>
bool no_exponent_is_full(const std::byte* row, std::size_t width, Bits exponent) {
  const auto* values = reinterpret_cast<const Bits*>(row);
  Bits full = 0;
  for (std::size_t i = 0; i < width; ++i) full |= static_cast<Bits>((values[i] & exponent) == exponent);
  return full == 0;
}

#ifdef __x86_64__
template <auto Loop>
[[gnu::target("avx2")]] bool encode_with_avx2(const float* in, std::size_t width, std::byte* out) {
  return Loop(in, width, out);
}

template <auto Loop>
[[gnu::target("avx2")]] void decode_with_avx2(const std::byte* in, std::size_t width, float* out) {
  Loop(in, width, out);
}

[[gnu::target("avx2,f16c")]] bool encode_with_f16c(const float* in, std::size_t width, std::byte* out) {
  __m128i peak = _mm_setzero_si128();
  std::size_t i = 0;
  for (; i + 8 <= width; i += 8) {
    const __m128i halves = _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT);
    _mm_storeu_si128(reinterpret_cast<__m128i*>(out + 2 * i), halves);
    peak = _mm_max_epi16(peak, _mm_and_si128(halves, _mm_set1_epi16(0x7FFF)));
  }
  // The portable loop tells an overflow from an infinity that was given.
  if (_mm_movemask_epi8(_mm_cmpgt_epi16(peak, _mm_set1_epi16(0x7BFF))) != 0) i = 0;
  return encode_f16(in + i, width - i, out + 2 * i);
}

[[gnu::target("avx2,f16c")]] void decode_with_f16c(const std::byte* in, std::size_t width, float* out) {
  std::size_t i = 0;
  for (; i + 8 <= width; i += 8) {
    _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(in + 2 * i))));
  }
  widen_halves<F16>(in + 2 * i, width - i, out + i);
}
#endif

}  // namespace

const Codec& portable_codec(Dtype dtype) {
  static constexpr Codec kCodecs[] = {{encode_f32, decode_f32},
                                      {encode_f16, widen_halves<F16>},
                                      {encode_bf16, widen_halves<BF16>},
                                      {encode_q8, decode_q8}};
  return kCodecs[static_cast<int>(dtype)];
}

const Codec& codec(Dtype dtype) {
#ifdef __x86_64__
  static constexpr Codec kCodecs[] = {{encode_f32, decode_f32},
                                      {encode_with_f16c, decode_with_f16c},
                                      {encode_with_avx2<encode_bf16>, decode_with_avx2<widen_halves<BF16>>},
                                      {encode_with_avx2<encode_q8>, decode_with_avx2<decode_q8>}};
  if (std::string_view(isa()) != "scalar") return kCodecs[static_cast<int>(dtype)];
#endif
  return portable_codec(dtype);
}

bool can_hold(Dtype dtype, float value) {
  if (dtype == Dtype::kQ8) return std::fabs(value) < Q8Row::kLimit;
  if (dtype == Dtype::kF32 || !std::isfinite(value)) return true;
  return dtype == Dtype::kF16 ? std::fabs(value) < 65520 : std::isfinite(to_float(to_bf16(value)));
}

bool is_finite_row(Dtype dtype, const std::byte* row, std::size_t width) {
  if (dtype == Dtype::kQ8) return true;
  if (dtype == Dtype::kF32) return no_exponent_is_full<std::uint32_t>(row, width, 0x7F800000);
  return no_exponent_is_full<std::uint16_t>(row, width, dtype == Dtype::kF16 ? 0x7C00 : 0x7F80);
}

}  // namespace strop::store
