#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

class Json;

/// SentencePiece's precompiled normalisation rules: a double-array trie whose leaves point into a pool of strings.
class Charsmap {
 public:
  explicit Charsmap(const Json& base64);

  /// The replacement for the shortest prefix of `text` that has one.
  std::optional<std::string_view> find(std::string_view text) const;

 private:
  std::vector<std::uint32_t> units_;
  std::string pool_;
};

}  // namespace strop
