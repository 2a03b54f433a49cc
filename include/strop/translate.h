#pragma once

#include <cstddef>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "strop/model.h"

namespace strop {

/// Terms and their fixed translations. A term matches whole words, in its own case.
using Glossary = std::vector<std::pair<std::string, std::string>>;

/// Reads a text file with a term, a tab and its translation on each line. Throws Error for any other line.
Glossary read_glossary(const std::string& path);

struct TranslateOptions {
  std::string prefix;  ///< put before each sentence, such as T5's "translate English to German: "
  std::string from;    ///< a language of the model; empty: its default
  std::string to;
  int beams = 0;                ///< 0: the checkpoint's own setting
  int max_tokens = 0;           ///< for each sentence; 0: three times its tokens plus ten
  bool split_sentences = true;  ///< otherwise a line is cut only if the model cannot hold it
  /// Regular expressions whose matches come out as they went in, as placeholders, tags and addresses always do.
  std::vector<std::string> protect;
  Glossary glossary;
  int alternatives = 0;  ///< the most other translations to give for each text; they never change the main one
};

/// Bytes of a text that come out as they went in, exactly once. The model does not see them.
struct ProtectedSpan {
  enum class Kind : unsigned char {
    kWord,     ///< has a part in the sentence and may move, as a name or inline code does
    kMark,     ///< markup without a partner, such as <br> or a comment
    kOpening,  ///< the first of a pair, such as <b>
    kClosing,  ///< closes the innermost pair that is open
  };
  std::size_t begin = 0;
  std::size_t end = 0;
  Kind kind = Kind::kWord;  ///< all but words keep their order, and so pairs keep their nesting
};

/// A text whose markup the caller has found. The rest of it is searched for protected spans as any text is.
struct MarkedText {
  std::string text;
  std::vector<ProtectedSpan> spans;  ///< in order, not empty and not overlapping; a line end within one ends no line
};

struct Translation {
  std::string text;
  /// kStop, unless a sentence was cut off: by the cap (kLength) or at the decoder's last position (kContext).
  FinishReason finish_reason = FinishReason::kStop;
  int source_tokens = 0;
  int output_tokens = 0;  ///< without stop tokens
  /// Characters that the model meant to write and has no token for. Each shows as U+FFFD.
  int unknown_characters = 0;
  /// Sentences that were cut off, looped or came back empty, even at the second try.
  int incomplete_sentences = 0;
  /// Other translations of the whole text, best first. They differ from `text` and from each other.
  std::vector<std::string> alternatives;
  /// Where each of MarkedText::spans is in `text`, in the order in which they were given.
  std::vector<ProtectedSpan> spans;
};

/// One result for each text, the same alone and in any batch. Line ends, tabs and the white space around each line
/// are kept.
/// Throws Error unless the model is an encoder-decoder with a tokenizer.
std::vector<Translation> translate(const Model& model, std::span<const std::string> texts,
                                   const TranslateOptions& options = {}, const Poll& poll = {});
std::vector<Translation> translate_marked(const Model& model, std::span<const MarkedText> texts,
                                          const TranslateOptions& options = {}, const Poll& poll = {});

/// What TranslateOptions::from and ::to may be. Empty where the model does not say.
struct Languages {
  std::vector<std::string> sources;
  std::vector<std::string> targets;
};
Languages languages(const Model& model);

}  // namespace strop
