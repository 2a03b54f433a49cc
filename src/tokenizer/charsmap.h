#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

class Json;

/// SentencePiece's precompiled normalisation rules: a double-array trie whose leaves point into a pool of strings.
class Charsmap {
 public:
  /// `refuse` must throw. It is called if the bytes are damaged.
  Charsmap(std::string_view bytes, const std::function<void()>& refuse);
  /// As tokenizer.json holds it.
  explicit Charsmap(const Json& base64);

  /// The replacement for the shortest prefix of `text` that has one.
  std::optional<std::string_view> find(std::string_view text) const;

 private:
  std::vector<std::uint32_t> units_;
  std::string pool_;
};

}  // namespace strop
