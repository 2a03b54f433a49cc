#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strop/model.h"

// Vectors for texts, and scores for texts against a query: see docs/guide/embed.md. Any number of threads may call
// these on one model, and on the CPU a text's result has the same bits in any batch.
namespace strop {

struct EmbedOptions {
  /// What goes before each text, or before a reranker's query: one of the checkpoint's prompts by name, or any text.
  /// With neither, it is the checkpoint's default prompt.
  std::optional<std::string> prompt_name;
  std::optional<std::string> prompt;
  bool truncate = false;  ///< cuts a text that is longer than the model reads, which is otherwise an Error
  int dimensions = 0;     ///< shorter vectors, from a model that was trained for them; 0: all
};

struct Embeddings {
  std::size_t width = 0;
  std::vector<float> values;  ///< a row for each text
  std::size_t tokens = 0;     ///< that the model read
};

struct Relevance {
  std::vector<float> scores;  ///< one for each text; higher is more relevant
  std::size_t tokens = 0;
};

struct EmbedderInfo {
  bool is_reranker = false;
  int width = 0;       ///< of a vector; 1 for a reranker
  int max_tokens = 0;  ///< of a text or a pair, with the prompt and the special tokens
  std::map<std::string, std::string> prompts;
};

/// Nothing for a model that neither embeds nor reranks.
std::optional<EmbedderInfo> embedder_info(const Model& model);

/// Pooled and normalised as the checkpoint says. A special token that a text spells out stays text.
Embeddings embed(const Model& model, std::span<const std::string> texts, const EmbedOptions& options = {},
                 const Poll& poll = {});
/// The ids are read as they are, so they hold their own special tokens and prompt.
Embeddings embed(const Model& model, std::span<const std::vector<TokenId>> ids, const EmbedOptions& options = {},
                 const Poll& poll = {});

Relevance rerank(const Model& model, std::string_view query, std::span<const std::string> texts,
                 const EmbedOptions& options = {}, const Poll& poll = {});

}  // namespace strop
