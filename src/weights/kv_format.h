#pragma once

#include <cstdint>

namespace strop {

enum class KvFormat : std::uint8_t { kF32, kF16, kQ8, kQ4, kQ2, kQ1 };
constexpr int kKvFormats = 6;

[[gnu::always_inline]] constexpr int kv_bits(KvFormat format) { return 32 >> static_cast<int>(format); }
[[gnu::always_inline]] constexpr bool is_quantized(KvFormat format) { return format >= KvFormat::kQ8; }

/// How one layer holds its keys and values.
struct KvFormats {
  KvFormat rope_keys;  ///< the key dimensions that RoPE rotates
  KvFormat nope_keys;  ///< and the others
  KvFormat values;
};

}  // namespace strop
