#pragma once

#include <span>
#include <string>
#include <vector>

#include "strop/model.h"

namespace strop {

struct TranslateOptions {
  std::string prefix;  ///< put before each sentence, such as T5's "translate English to German: "
  std::string from;    ///< a language of the model; empty: its default
  std::string to;
  int beams = 0;                ///< 0: the checkpoint's own setting
  int max_tokens = 0;           ///< for each sentence; 0: three times its tokens plus ten
  bool split_sentences = true;  ///< otherwise a line is cut only if the model cannot hold it
};

struct Translation {
  std::string text;
  /// kStop, unless a sentence was cut off: by the cap (kLength) or at the decoder's last position (kContext).
  FinishReason finish_reason = FinishReason::kStop;
  int source_tokens = 0;
  int output_tokens = 0;  ///< without stop tokens
};

/// One result for each text, the same alone and in any batch. Line ends and blank lines within a text are kept.
/// Throws Error unless the model is an encoder-decoder with a tokenizer.
std::vector<Translation> translate(const Model& model, std::span<const std::string> texts,
                                   const TranslateOptions& options = {}, const Poll& poll = {});

/// What TranslateOptions::from and ::to may be. Empty where the model does not say.
struct Languages {
  std::vector<std::string> sources;
  std::vector<std::string> targets;
};
Languages languages(const Model& model);

}  // namespace strop
