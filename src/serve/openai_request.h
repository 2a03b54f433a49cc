#pragma once

#include "serve/call.h"

namespace strop::serve {

/// A request to either of OpenAI's completion routes, checked.
struct Completion {
  bool is_chat = false;
  bool streams = false;
  bool streams_usage = false;
  int choices_per_prompt = 1;
  GenerateOptions options;
  std::vector<std::vector<TokenId>> prompts;  ///< for a language model
  std::vector<std::string> sources;           ///< for a translation model
};

/// Throws Error or Refusal for whatever is malformed or not supported.
Completion read_completion(const ServedModel& served, const Json& body, bool is_chat);

}  // namespace strop::serve
