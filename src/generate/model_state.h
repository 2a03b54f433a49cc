#pragma once

#include <mutex>
#include <optional>

#include "generate/drafter.h"
#include "generate/encoder_decoder.h"
#include "strop/model.h"
#include "tokenizer/text_codec.h"

namespace strop {

/// Nothing if the folder has no tokenizer.json. One that is there and damaged is an Error.
std::optional<Tokenizer> tokenizer_in(const std::filesystem::path& folder);

/// Throws Error for a large text that is far past the context, without tokenising all of it.
void refuse_oversized_prompt(const Model& model, std::string_view text);

/// The ids of a prompt, or of an encoder-decoder's source. Throws Error if the folder has no tokenizer.
std::vector<TokenId> encode_prompt(const Model& model, std::string_view text);

struct Model::State {
  State(const Checkpoint& checkpoint, const LoadOptions& options, const Poll& poll);

  /// Waits for the decoder to come free, polling meanwhile.
  std::unique_lock<std::timed_mutex> take_turn(const Poll& poll);
  /// Throws Error for a decoder-only model.
  EncoderDecoder& encoder_decoder();
  /// Throws Error if the folder has no tokenizer.
  const TextCodec& text_codec() const;

  const std::filesystem::path folder;
  const std::vector<TokenId> stop_ids;
  const Json bos_id;
  const int parallel;
  /// Loaded before the weights, so that the memory its parsing needed is free again by then.
  /// An encoder-decoder model has a codec instead.
  const std::optional<Tokenizer> tokenizer;
  const std::unique_ptr<const TextCodec> codec;
  Decoder decoder;
  std::optional<EncoderDecoder> seq2seq;
  Drafting drafting;
  std::timed_mutex mutex;
};

}  // namespace strop
