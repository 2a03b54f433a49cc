#pragma once

#include <mutex>
#include <optional>

#include "generate/drafter.h"
#include "generate/scheduler.h"
#include "runtime/model_origin.h"
#include "strop/model.h"
#include "tokenizer/text_codec.h"

namespace strop {

/// Nothing if the folder or GGUF file has no tokenizer. One that is there and damaged is an Error.
std::optional<Tokenizer> tokenizer_in(const std::filesystem::path& folder);

/// Throws Error for a large text that is far past the context, without tokenising all of it.
void refuse_oversized_prompt(const Model& model, std::string_view text);

/// The ids of a prompt, or of an encoder-decoder's source. Throws Error if the folder has no tokenizer.
std::vector<TokenId> encode_prompt(const Model& model, std::string_view text);

struct Model::State {
  State(const std::string& path_or_name, const OpenedModel& opened, const LoadOptions& options, const Poll& poll);

  const ModelGraph& graph() const { return session.model(); }
  /// The same graph. Throws Error for a decoder-only model.
  const ModelGraph& encoder_decoder() const;
  /// Throws Error if the folder has no tokenizer.
  const TextCodec& text_codec() const;
  /// Made when a grammar first needs it. Throws Error for a model that no grammar can hold.
  const TokenTable& token_table();

  const ModelOrigin origin;
  const std::filesystem::path folder;
  const Json generation_config;
  const Json bos_id;
  /// Loaded before the weights, so that the memory its parsing needed is free again by then.
  /// An encoder-decoder model has a codec instead.
  const std::optional<Tokenizer> tokenizer;
  const std::vector<TokenId> stop_ids;
  const std::unique_ptr<const TextCodec> codec;
  Session session;  ///< to be run only through the scheduler
  Drafting drafting;
  Scheduler scheduler;

 private:
  std::mutex token_table_mutex_;
  std::shared_ptr<const TokenTable> token_table_;
};

}  // namespace strop
