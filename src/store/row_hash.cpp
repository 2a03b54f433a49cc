#include "store/row_hash.h"

// Most calls hash a few bytes, which takes less time than a call into the shared library.
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <string_view>
#ifdef __x86_64__
#include <immintrin.h>
#endif

#include "strop/runtime.h"

namespace strop::store {
namespace {

constexpr std::size_t kLine = 64;
constexpr std::size_t kLanes = 4;
constexpr std::size_t kShortRow = 128;
// The keys repeat after a block. The products are then rotated, so that changes in two blocks do not cancel.
constexpr std::size_t kBlock = 1024;
constexpr int kBlockRotation = 7;

const std::uint64_t* word_keys() {
  alignas(kLine) static const auto keys = [] {
    std::array<std::uint64_t, kBlock / sizeof(std::uint64_t)> made{};
    for (std::size_t word = 0; word < made.size(); ++word) {
      const auto byte = static_cast<std::uint8_t>(word);
      made[word] = XXH3_64bits(&byte, 1);
    }
    return made;
  }();
  return keys.data();
}

// The sums notice any change of one word, and the products, whose keys differ by place, all other changes.
struct LaneSums {
  std::array<std::uint64_t, kLanes> words{};
  std::array<std::uint64_t, kLanes> products{};

  std::uint64_t hash() const { return XXH3_64bits(this, sizeof *this); }
};

std::array<std::byte, kLine> padded_line(std::span<const std::byte> rest) {
  std::array<std::byte, kLine> line{};
  std::memcpy(line.data(), rest.data(), rest.size());
  return line;
}

void copy_plainly(const RowErrands& errands) {
  if (!errands.in.empty()) std::memcpy(errands.out, errands.in.data(), errands.in.size());
}

std::uint64_t short_row_hash(std::span<const std::byte> row, const RowErrands& errands) {
  const std::uint64_t hash = XXH3_64bits(row.data(), row.size());
  copy_plainly(errands);
  return hash;
}

#ifdef __x86_64__
#define STROP_AVX2_STEP [[gnu::target("avx2"), gnu::always_inline]] inline

struct VectorSums {
  __m256i words;
  __m256i products;
  const std::byte* keys;
};

STROP_AVX2_STEP __m256i load_half(const std::byte* from) {
  return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(from));
}

// `at` is the line's place in its row.
STROP_AVX2_STEP void add_line(VectorSums& sums, const std::byte* line, std::size_t at) {
  if (at % kBlock == 0) {
    sums.products = _mm256_or_si256(_mm256_slli_epi64(sums.products, kBlockRotation),
                                    _mm256_srli_epi64(sums.products, 64 - kBlockRotation));
  }
  for (std::size_t half = 0; half < kLine; half += kLine / 2) {
    const __m256i words = load_half(line + half);
    const __m256i keyed = _mm256_xor_si256(words, load_half(sums.keys + at % kBlock + half));
    sums.words = _mm256_add_epi64(sums.words, words);
    sums.products = _mm256_add_epi64(sums.products, _mm256_mul_epu32(keyed, _mm256_srli_epi64(keyed, 32)));
  }
}

template <bool Streaming>
STROP_AVX2_STEP void copy_line(std::byte* out, const std::byte* in) {
  for (std::size_t half = 0; half < kLine; half += kLine / 2) {
    if constexpr (Streaming) {
      _mm256_stream_si256(reinterpret_cast<__m256i*>(out + half), load_half(in + half));
    } else {
      _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + half), load_half(in + half));
    }
  }
}

template <bool Streaming>
[[gnu::target("avx2")]] std::uint64_t hash_and_copy(std::span<const std::byte> row, const RowErrands& errands) {
  const std::size_t lead =
      Streaming ? std::min(errands.in.size(), -reinterpret_cast<std::uintptr_t>(errands.out) % kLine) : 0;
  if (lead > 0) std::memcpy(errands.out, errands.in.data(), lead);
  std::byte* const out = errands.out + lead;
  const std::span<const std::byte> in = errands.in.subspan(lead);
  const std::byte* const upcoming = errands.upcoming != nullptr ? errands.upcoming : row.data();

  VectorSums sums{.keys = reinterpret_cast<const std::byte*>(word_keys())};
  const std::size_t shared = std::min(row.size(), in.size()) / kLine * kLine;
  for (std::size_t at = 0; at < shared; at += kLine) {
    __builtin_prefetch(upcoming + at, 0, 2);
    add_line(sums, &row[at], at);
    copy_line<Streaming>(out + at, &in[at]);
  }
  std::size_t copied = shared;
  for (; copied + kLine <= in.size(); copied += kLine) copy_line<Streaming>(out + copied, &in[copied]);
  if (copied < in.size()) std::memcpy(out + copied, &in[copied], in.size() - copied);
  std::size_t hashed = shared;
  for (; hashed + kLine <= row.size(); hashed += kLine) {
    __builtin_prefetch(upcoming + hashed, 0, 2);
    add_line(sums, &row[hashed], hashed);
  }
  if (hashed < row.size()) add_line(sums, padded_line(row.subspan(hashed)).data(), hashed);

  LaneSums lanes;
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(lanes.words.data()), sums.words);
  _mm256_storeu_si256(reinterpret_cast<__m256i*>(lanes.products.data()), sums.products);
  return lanes.hash();
}

#undef STROP_AVX2_STEP

std::uint64_t avx2_row_hash(std::span<const std::byte> row, const RowErrands& errands) {
  if (row.size() <= kShortRow) return short_row_hash(row, errands);
  return errands.streaming ? hash_and_copy<true>(row, errands) : hash_and_copy<false>(row, errands);
}
#endif

}  // namespace

std::uint64_t portable_row_hash(std::span<const std::byte> row, const RowErrands& errands) {
  if (row.size() <= kShortRow) return short_row_hash(row, errands);
  LaneSums sums;
  const std::uint64_t* keys = word_keys();
  std::size_t hashed = 0;
  const auto add = [&](const std::byte* line) {
    if (hashed % kBlock == 0) {
      for (std::uint64_t& product : sums.products) product = std::rotl(product, kBlockRotation);
    }
    for (std::size_t i = 0; i < kLine / sizeof(std::uint64_t); ++i) {
      std::uint64_t word = 0;
      std::memcpy(&word, line + i * sizeof word, sizeof word);
      const std::uint64_t keyed = word ^ keys[hashed % kBlock / sizeof word + i];
      sums.words[i % kLanes] += word;
      sums.products[i % kLanes] += (keyed & 0xFFFFFFFF) * (keyed >> 32);
    }
  };
  for (; hashed + kLine <= row.size(); hashed += kLine) {
    if (errands.upcoming != nullptr) __builtin_prefetch(errands.upcoming + hashed, 0, 2);
    add(&row[hashed]);
  }
  if (hashed < row.size()) add(padded_line(row.subspan(hashed)).data());
  copy_plainly(errands);
  return sums.hash();
}

RowHash row_hash() {
#ifdef __x86_64__
  if (std::string_view(isa()) != "scalar") return avx2_row_hash;
#endif
  return portable_row_hash;
}

void finish_streaming() {
#ifdef __x86_64__
  _mm_sfence();
#endif
}

}  // namespace strop::store
