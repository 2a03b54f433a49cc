#pragma once

#include <array>
#include <string>
#include <string_view>

#include "weights/kv_format.h"

namespace strop {

/// Trims a key or a value of a list of settings.
std::string_view without_spaces(std::string_view text);

/// The KV cache's formats in sliding and in global layers.
class KvPolicy {
 public:
  /// Reads a value of `--kv`: a format, settings such as "global.keys=q8", or a format and then settings, with commas
  /// between. A later setting overrides an earlier one, and what none names is `fallback`.
  KvPolicy(std::string_view text, KvFormat fallback);
  KvPolicy(const KvFormats& sliding, const KvFormats& global) : layers_{sliding, global} {}

  const KvFormats& formats(bool sliding) const { return layers_[sliding ? 0 : 1]; }
  /// A text that gives this policy whatever the fallback.
  std::string name() const;

 private:
  std::array<KvFormats, 2> layers_;
};

}  // namespace strop
