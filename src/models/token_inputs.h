#pragma once

#include <filesystem>
#include <memory>
#include <span>
#include <vector>

#include "models/model_graph.h"
#include "text/document.h"

namespace strop {

class RowCache;

/// Supplies what a model's programs take besides token ids: each token's row of the per-layer embeddings, or the
/// embedding of token type 0. For any other model it supplies nothing. Not thread-safe.
class TokenInputs {
 public:
  /// The hot set has its default size and is learned in use.
  explicit TokenInputs(const ModelGraph& model);
  /// Follows `ple_hot` and `ple_text`, for which `folder` has the tokenizer.
  TokenInputs(const ModelGraph& model, const std::filesystem::path& folder, const LoadOptions& options,
              const Poll& poll = {});
  ~TokenInputs();

  /// For ProgramRequest::inputs.
  const std::vector<ValueId>& values() const { return values_; }
  /// For RunArguments::inputs. It lasts until the next call.
  std::span<const float* const> fetch(std::span<const TokenId> tokens);
  /// Starts the disk on rows that will be fetched soon.
  void prefetch(std::span<const TokenId> tokens) const;

 private:
  std::vector<ValueId> values_;
  std::unique_ptr<RowCache> cache_;
  std::vector<float> type_row_;
  std::vector<float> rows_;
  const float* address_ = nullptr;
};

/// Refuses `ple_hot` and `ple_text` for a model that has no use for them.
void require_ple_options_apply(const ModelGraph& model, const LoadOptions& options);

/// The tokens of a file's documents, without special ones; of a file over `bytes`, those of an even sample. An empty
/// file is an Error.
std::vector<TokenId> tokens_in_file(const Tokenizer& tokenizer, const std::string& path, const TextForm& form,
                                    const Poll& poll = {}, std::size_t bytes = 16U << 20);

}  // namespace strop
