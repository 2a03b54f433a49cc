#include "strop/embed.h"

#include <fmt/format.h>

#include "embed/passes.h"
#include "generate/model_state.h"

namespace strop {
namespace {

constexpr const char* kTruncateOption = "the option truncate";

// All inputs are made first, so that a bad one is found before any work is lost.
template <class Item, class Make>
Embeddings run_on_each(const Model& model, std::span<const Item> items, const EmbedOptions& options, const Poll& poll,
                       const Make& make) {
  std::vector<PooledInput> inputs;
  inputs.reserve(items.size());
  for (const Item& item : items)
    inputs.push_back(make(item, fmt::format("text {} of {}", inputs.size() + 1, items.size())));
  return run_pooled(model, inputs, options.dimensions, poll);
}

}  // namespace

std::optional<EmbedderInfo> embedder_info(const Model& model) {
  const Embedder& embedder = model.state().graph().embedder;
  if (!embedder.refusal.empty()) return std::nullopt;
  return EmbedderInfo{.is_reranker = embedder.is_reranker,
                      .width = embedder.width,
                      .max_tokens = embedder.max_tokens,
                      .prompts = embedder.prompts};
}

Embeddings embed(const Model& model, std::span<const std::string> texts, const EmbedOptions& options,
                 const Poll& poll) {
  const InputMaker maker(model, EmbedTask::kEmbed, options, kTruncateOption, poll);
  return run_on_each(model, texts, options, poll,
                     [&](std::string_view text, std::string_view name) { return maker.of_text(text, name); });
}

Embeddings embed(const Model& model, std::span<const std::vector<TokenId>> ids, const EmbedOptions& options,
                 const Poll& poll) {
  const InputMaker maker(model, EmbedTask::kEmbed, options, kTruncateOption, poll);
  return run_on_each(model, ids, options, poll,
                     [&](std::span<const TokenId> own, std::string_view name) { return maker.of_ids(own, name); });
}

Relevance rerank(const Model& model, std::string_view query, std::span<const std::string> texts,
                 const EmbedOptions& options, const Poll& poll) {
  const InputMaker maker(model, EmbedTask::kRerank, options, kTruncateOption, poll);
  const std::vector<TokenId> first = maker.query_ids(query);
  Embeddings found = run_on_each(model, texts, options, poll, [&](std::string_view text, std::string_view name) {
    return maker.of_pair(first, text, name);
  });
  return {.scores = std::move(found.values), .tokens = found.tokens};
}

}  // namespace strop
