#include "models/token_inputs.h"

#include "base/error.h"
#include "tokenizer/text_sample.h"
#include "weights/row_cache.h"

namespace strop {

void require_ple_options_apply(const ModelGraph& model, const LoadOptions& options) {
  if (model.ple_table || (!options.ple_hot && options.ple_text.empty())) return;
  fail("this {} model has no per-layer embeddings, so it has no hot set. Leave out the PLE options",
       model.architecture);
}

std::vector<TokenId> tokens_in_file(const Tokenizer& tokenizer, const std::string& path, const TextForm& form,
                                    const Poll& poll, std::size_t bytes) {
  // Pieces of whole lines bound the tokenizer's memory and the time between polls.
  constexpr std::size_t kPieceBytes = 1U << 16;
  std::vector<TokenId> tokens;
  for (const Document& document : read_sample(path, form, bytes, poll)) {
    for (const TokenId id : document.ids) {
      if (id >= tokenizer.vocab_size()) {
        fail("{}: it has the token id {}, outside the vocabulary of {}. Use the model's own tokenizer", path, id,
             tokenizer.vocab_size());
      }
      tokens.push_back(id);
    }
    for (std::string_view rest = document.text; !rest.empty();) {
      if (poll) poll();
      const std::string_view piece = rest.substr(0, rest.find('\n', kPieceBytes));
      const std::vector<TokenId> ids = tokenizer.encode(piece, false);
      tokens.insert(tokens.end(), ids.begin(), ids.end());
      rest.remove_prefix(piece.size());
    }
  }
  if (tokens.empty()) fail("{}: it holds no text. Give a sample of what the model will read", path);
  return tokens;
}

TokenInputs::TokenInputs(const ModelGraph& model) : TokenInputs(model, {}, {}) {}

TokenInputs::TokenInputs(const ModelGraph& model, const std::filesystem::path& folder, const LoadOptions& options,
                         const Poll& poll)
    : values_(model.inputs()) {
  require_ple_options_apply(model, options);
  if (model.encoder_only && model.encoder_only->type_table != kAbsent) {
    const std::vector<float>& table = model.graph.vectors[model.encoder_only->type_table];
    type_row_.assign(table.begin(), table.begin() + model.dimensions.width);
  }
  if (!model.ple_table) return;
  cache_ = std::make_unique<RowCache>(*model.ple_table, RowCache::capacity_for(*model.ple_table, options.ple_hot));
  if (options.ple_text.empty()) return;
  cache_->pin_frequent(tokens_in_file(Tokenizer(folder.string()), options.ple_text, {}, poll), poll);
}

TokenInputs::~TokenInputs() = default;

std::span<const float* const> TokenInputs::fetch(std::span<const TokenId> tokens) {
  if (values_.empty()) return {};
  if (cache_) {
    rows_.resize(std::max(rows_.size(), tokens.size() * cache_->file().table().width));
    cache_->look_up(tokens, rows_.data());
  }
  while (rows_.size() < tokens.size() * type_row_.size()) rows_.insert(rows_.end(), type_row_.begin(), type_row_.end());
  address_ = rows_.data();
  return {&address_, 1};
}

void TokenInputs::prefetch(std::span<const TokenId> tokens) const {
  if (cache_) cache_->prefetch(tokens);
}

}  // namespace strop
