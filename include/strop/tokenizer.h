#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strop/poll.h"

namespace strop {

using TokenId = std::int32_t;

/// A checkpoint's tokenizer, with the ids of transformers' AutoTokenizer. Copies share state; all calls are
/// thread-safe.
class Tokenizer {
 public:
  /// `path_or_name` is a checkpoint folder, a tokenizer.json or GGUF file, or a hub name. `revision` is as in
  /// LoadOptions.
  explicit Tokenizer(const std::string& path_or_name, const std::string& revision = "");

  /// A special token that is spelled out in `text` becomes that token. Throws Error if `text` is not UTF-8.
  std::vector<TokenId> encode(std::string_view text, bool add_special_tokens = true, const Poll& poll = {}) const;
  /// Always UTF-8: bytes that spell no character become U+FFFD. Throws Error on an id outside the vocabulary.
  std::string decode(std::span<const TokenId> ids, bool skip_special_tokens = false) const;

  /// One more than the largest id, added tokens included.
  int vocab_size() const;
  /// The vocabulary's spelling of an id, such as "Ġthe".
  std::string token(TokenId id) const;
  /// The folder or GGUF file that it was read from.
  const std::string& folder() const;

  /// For the library's own use.
  struct Pipeline;
  const Pipeline& pipeline() const { return *pipeline_; }

 private:
  std::shared_ptr<const Pipeline> pipeline_;
};

}  // namespace strop
