#pragma once

#include <deque>
#include <optional>

#include "generate/stop_filter.h"
#include "strop/model.h"
#include "tokenizer/codec_stream.h"
#include "tokenizer/stream_decoder.h"

namespace strop {

class TokenTable;

/// Turns chosen tokens into the steps that a Stream hands out, and holds those until they are read.
class Transcript {
 public:
  struct Step {
    std::optional<TokenId> id;  ///< none for a stop token
    std::optional<StepLogprobs> logprobs;
    FinishReason finish_reason = FinishReason::kNone;
    int drafted_tokens = 0;  ///< so far
    int accepted_tokens = 0;
    std::string text;
  };

  /// Throws Error for stop strings without a tokenizer. With a grammar's `table`, the text is exactly the bytes that
  /// the grammar has seen.
  Transcript(const Model::State& model, std::span<const TokenId> prompt, const std::vector<std::string>& stops,
             const TokenTable* table = nullptr);

  /// Gives the step its text. True if it is the last, as a stop string may make it.
  bool add(Step step);
  std::size_t unread() const { return steps_.size(); }
  Step read();

 private:
  std::string text_of(TokenId id);
  std::string rest_of_text();

  const TokenTable* table_;
  std::string unfinished_;  ///< bytes of the table that begin a character
  std::optional<StreamDecoder> text_;
  std::optional<CodecStream> target_text_;
  StopFilter stops_;
  std::deque<Step> steps_;
};

}  // namespace strop
