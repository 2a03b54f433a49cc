#pragma once

#include <optional>
#include <span>

#include "tokenizer/text_codec.h"
#include "translate/detect_language.h"

namespace strop {

/// What the source "auto" comes to for one text.
struct DetectedSource {
  std::optional<DetectedLanguage> language;  ///< nothing if the usual source is assumed
  std::optional<std::size_t> index;          ///< of that language among the sources
  bool is_usual = false;
  bool is_in_target = false;  ///< so the text comes back as it is
};
/// `usual` and `target` are empty if they are unknown. Throws Error for a text that is certainly in a language that is
/// neither the target nor among the sources, if there are any.
DetectedSource detect_source(std::string_view text, std::span<const std::string> sources, std::string_view usual,
                             std::string_view target);

/// The language that the model will write. Empty if it is unknown.
std::string known_target(const Languages& languages, const TranslateOptions& options);

/// Settles TranslateOptions::from for a text, which depends on that text alone.
class SourceChooser {
 public:
  /// Throws Error for "auto" in a build that cannot detect languages.
  SourceChooser(const TextCodec& codec, const TranslateOptions& options);

  /// False if every text gets the options' own source.
  bool reads_texts() const { return is_auto_ || !assumed_.empty(); }
  /// For a text that gives no reason for another.
  const std::string& fallback() const { return fallback_; }
  /// Never "auto". Nothing for a text that is in the target language already.
  std::optional<std::string> choose(std::string_view text) const;

 private:
  bool is_auto_;
  std::string fallback_;
  std::string assumed_;  ///< the model's default source, if a text may overrule it
  std::vector<std::string> sources_;
  std::string target_;
};

}  // namespace strop
