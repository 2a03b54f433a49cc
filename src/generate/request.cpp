#include "generate/request.h"

#include <algorithm>
#include <atomic>

namespace strop {

Request::Request(Input takes, std::shared_ptr<const SearchSettings> shared_settings, SearchRequest own_settings,
                 std::vector<TokenId> prompt, int vocab_size)
    : input(takes),
      settings(std::move(shared_settings)),
      own(std::move(own_settings)),
      prompt_size(static_cast<int>(prompt.size())) {
  // A chat template ends each message with a token that also ends an answer.
  for (int length = 1; own.source.empty() && length <= prompt_size; ++length) {
    if (length == prompt_size || is_stop(prompt[length - 1])) reuse.ends.insert(length);
  }
  // Each takes a pass and a copy of the state. Later prompts mostly part from this one after the system prompt, or
  // after the last message, where a template opens the answer differently from how it closes it.
  if (!reuse.ends.empty()) snapshot_lengths = {prompt_size};
  if (reuse.ends.size() > 1) snapshot_lengths.insert({*reuse.ends.begin(), *std::next(reuse.ends.rbegin())});
  lanes.push_back({ConstrainedTokens(std::move(prompt), *settings, own, vocab_size)});
}

bool Request::is_stop(TokenId id) const { return std::ranges::find(settings->stops, id) != settings->stops.end(); }

void Request::set_edits(std::unique_ptr<const BoundEdits> edits) {
  static std::atomic<std::uint64_t> functions_seen = 0;
  edits_ = std::move(edits);
  if (!edits_) return;
  // Nothing tells whether two functions, or two calls of one, do the same.
  reuse.scope += has_function() ? "\nfunction " + std::to_string(++functions_seen) : "\nedits " + edits_->digest();
  // A function must not see guesses that are then rejected.
  if (has_function()) drafter.reset();
}

void Request::append(TokenId id) {
  ConstrainedTokens& text = lanes.front().text;
  text.append(id);
  if (drafter) drafter->observe(text.tokens());
}

}  // namespace strop
