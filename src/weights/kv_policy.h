#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

namespace strop {

enum class KvFormat : std::uint8_t { kF32, kF16, kQ8, kQ4, kQ2, kQ1 };
constexpr int kKvFormats = 6;

/// How one layer holds its keys and values.
struct KvFormats {
  KvFormat rope_keys;  ///< the key dimensions that RoPE rotates
  KvFormat nope_keys;  ///< and the others
  KvFormat values;

  bool operator==(const KvFormats&) const = default;
};

/// The KV cache's formats in sliding and in global layers.
class KvPolicy {
 public:
  /// Reads a value of `--kv`: a format, settings such as "global.keys=q8", or a format and then settings, with commas
  /// between. A later setting overrides an earlier one, and what none names is `fallback`.
  KvPolicy(std::string_view text, KvFormat fallback);

  const KvFormats& formats(bool sliding) const { return layers_[sliding ? 0 : 1]; }
  /// A text that gives this policy whatever the fallback.
  std::string name() const;

 private:
  std::array<KvFormats, 2> layers_;
};

}  // namespace strop
