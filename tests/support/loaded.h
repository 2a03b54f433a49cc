#pragma once

#include <vector>

#include "runtime/forward.h"

namespace strop {

/// A checkpoint in a session, with one sequence that follows whatever is asked for.
struct Loaded {
  Loaded(const std::filesystem::path& folder, const LoadOptions& options)
      : session(open_model(folder, options), options) {}

  std::size_t vocab_size() const { return session.model().dimensions.vocab_size; }
  std::vector<float> all_logits(std::span<const TokenId> ids) {
    std::vector<float> logits(ids.size() * vocab_size());
    strop::all_logits(session, {ids}, logits);
    return logits;
  }
  std::vector<float> next_logits(std::span<const TokenId> ids, const Poll& poll = {}) {
    std::vector<float> logits(vocab_size());
    strop::next_logits(session, sequence, ids, logits, poll);
    return logits;
  }

  Session session;
  Sequence sequence;
};

}  // namespace strop
