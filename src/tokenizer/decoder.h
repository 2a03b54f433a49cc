#pragma once

#include <functional>
#include <string>
#include <vector>

namespace strop {

class Json;

/// Turns token spellings into text, all at once or a few at a time. It has state: copy a fresh one for each text.
class TextDecoder {
 public:
  using Tokens = std::vector<std::string>;
  /// Rewrites the tokens in place. It may keep some back until a later call.
  using Step = std::function<void(Tokens& tokens, bool last)>;

  explicit TextDecoder(const Json& config);

  /// The text that is settled after these further tokens; with `last`, all the rest.
  std::string feed(Tokens tokens, bool last);

 private:
  std::vector<Step> steps_;
};

}  // namespace strop
