#include "generate/transcript.h"

#include "base/error.h"
#include "generate/model_state.h"

namespace strop {

Transcript::Transcript(const Model::State& model, std::span<const TokenId> prompt,
                       const std::vector<std::string>& stops)
    : stops_(stops) {
  if (model.codec) {
    target_text_.emplace(*model.codec);
  } else if (const std::optional<Tokenizer>& tokenizer = model.tokenizer) {
    text_.emplace(*tokenizer, prompt);
  } else if (!stops.empty()) {
    fail("{}: stop strings need a tokenizer.json, and there is none", model.folder.string());
  }
}

bool Transcript::add(Step step) {
  if (step.id)
    step.text = stops_.push(text_ ? text_->push(*step.id) : target_text_ ? target_text_->push(*step.id) : "");
  if (step.finish_reason != FinishReason::kNone) {
    step.text += stops_.push(text_ ? text_->finish() : target_text_ ? target_text_->finish() : "");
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
