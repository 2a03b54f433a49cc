#include "serve/served_model.h"

#include "base/error.h"
#include "chat/sampling_defaults.h"
#include "generate/model_state.h"
#include "models/model_graph.h"
#include "serve/exchange.h"
#include "tokenizer/text_sample.h"

namespace strop::serve {

ModelKind kind_of(const ModelGraph& graph) {
  if (graph.embedder.refusal.empty() || graph.logits == kAbsent)
    return graph.embedder.is_reranker ? ModelKind::kReranking : ModelKind::kEmbedding;
  return graph.encoder ? ModelKind::kTranslation : ModelKind::kText;
}

const char* to_string(ModelKind kind) {
  switch (kind) {
    case ModelKind::kTranslation:
      return "translation";
    case ModelKind::kEmbedding:
      return "embedding";
    case ModelKind::kReranking:
      return "reranking";
    case ModelKind::kText:
      break;
  }
  return "text";
}

TranslateOptions ModelListing::translate_options() const {
  TranslateOptions result = translation;
  // For a model that names no languages, they only tell clients what it does.
  if (known_languages.sources.empty()) result.from.clear();
  if (known_languages.targets.empty()) result.to.clear();
  return result;
}

ServedModel::ServedModel(Model loaded, const ModelListing& listed) : model(std::move(loaded)), listing(listed) {
  if (listing.kind != ModelKind::kText) return;
  // A model without a tokenizer could answer no request, so it is refused at the start.
  static_cast<void>(model.tokenizer());
  constexpr double kOpenAiTemperature = 1;
  sampling = checkpoint_sampling(model.state().generation_config, kOpenAiTemperature);
  try {
    chat.emplace(model);
  } catch (const Error& error) {
    chat_problem = error.what();
  }
}

void ServedModel::refuse_oversized(std::string_view prompt) const {
  constexpr std::size_t kQuickBytes = 64 << 10;  // a shorter text is refused later, with its exact count
  // The margin covers what special tokens and the cut may change.
  const std::size_t most = 2 * static_cast<std::size_t>(model.context_length());
  if (prompt.size() <= std::max(kQuickBytes, most) || first_tokens(model.tokenizer(), prompt, most).size() <= most)
    return;
  throw Refusal(400, "context_length_exceeded",
                fmt::format("the prompt has over {} tokens, but the model's context holds {}. Shorten it", most,
                            model.context_length()));
}

}  // namespace strop::serve
