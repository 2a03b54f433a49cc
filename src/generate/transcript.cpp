#include "generate/transcript.h"

#include "base/error.h"
#include "generate/model_state.h"
#include "grammar/marks.h"
#include "grammar/token_table.h"
#include "text/utf8.h"

namespace strop {

Transcript::Transcript(const Model::State& model, std::span<const TokenId> prompt,
                       const std::vector<std::string>& stops, const TokenTable* table)
    : table_(table), stops_(stops) {
  if (table != nullptr) return;
  if (model.codec) {
    target_text_.emplace(*model.codec);
  } else if (const std::optional<Tokenizer>& tokenizer = model.tokenizer) {
    text_.emplace(*tokenizer, prompt);
  } else if (!stops.empty()) {
    fail("{}: stop strings need a tokenizer.json, and there is none", model.folder.string());
  }
}

std::string Transcript::text_of(TokenId id) {
  if (table_ == nullptr) return text_ ? text_->push(id) : target_text_ ? target_text_->push(id) : "";
  const std::string_view token = table_->bytes(id);
  const std::string bytes = unfinished_ + unmarked(token);
  // No character goes on after a mark.
  const std::size_t whole = bytes.size() - (token.ends_with(kMarkEnd) ? 0 : incomplete_utf8_size(bytes));
  unfinished_ = bytes.substr(whole);
  return repair_utf8(std::string_view(bytes).substr(0, whole));
}

std::string Transcript::rest_of_text() {
  return text_ ? text_->finish() : target_text_ ? target_text_->finish() : repair_utf8(unfinished_);
}

bool Transcript::add(Step step) {
  if (step.id) step.text = stops_.push(text_of(*step.id));
  if (step.finish_reason != FinishReason::kNone) {
    step.text += stops_.push(rest_of_text());
    step.text += stops_.finish();
  }
  if (stops_.stopped()) step.finish_reason = FinishReason::kStop;
  return steps_.emplace_back(std::move(step)).finish_reason != FinishReason::kNone;
}

Transcript::Step Transcript::read() {
  Step step = std::move(steps_.front());
  steps_.pop_front();
  return step;
}

}  // namespace strop
