#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "strop/tokenizer.h"
#include "strop/translate.h"
#include "text/mixed_text.h"

namespace strop {

/// The text on both sides of an encoder-decoder model. All calls are thread-safe.
class TextCodec {
 public:
  struct Source {
    std::vector<TokenId> ids;           ///< with the prefix, language tokens and special tokens; never cut short
    std::optional<TokenId> forced_bos;  ///< replaces the checkpoint's
  };

  /// What the model was trained on. It drops parts of a longer source, even one that fits its positions.
  struct TrainedSources {
    std::size_t most_tokens = 200;
    bool have_several_sentences = false;
  };

  virtual ~TextCodec() = default;
  /// Reads `prefix`, `from` and `to`, and throws Error for a language that the model lacks, even if `text` is empty.
  /// The text stays text: only the prefix can spell a control token such as </s>.
  Source encode(std::string_view text, const TranslateOptions& options) const {
    return encode_source(MixedText::given(std::string(text)), options);
  }
  /// The same for a raw prompt, in which </s> or <extra_id_0> is that token.
  Source encode_raw(std::string_view text, const TranslateOptions& options) const {
    return encode_source(MixedText::own(std::string(text)), options);
  }
  virtual Source encode_source(const MixedText& text, const TranslateOptions& options) const = 0;
  /// As transformers decodes with skip_special_tokens, except that the unknown token shows as U+FFFD. Always UTF-8;
  /// ids past the vocabulary add nothing.
  virtual std::string decode(std::span<const TokenId> ids) const = 0;
  /// Whether the source's vocabulary has tokens for all of `text`.
  virtual bool can_spell(std::string_view text) const = 0;
  virtual TrainedSources trained_sources() const { return {}; }
  virtual Languages languages() const = 0;
  /// For a model that must be told the source's language, what it is told if the options name none.
  virtual std::string default_source() const { return {}; }
  /// The length of one of the model's tags, such as >>deu<<, at the start of a line. Each of its sentences needs it.
  virtual std::size_t language_tag_size(std::string_view /*line*/) const { return 0; }
  /// That of the source side.
  virtual const Tokenizer& tokenizer() const = 0;
};

/// Null if the folder has no tokenizer. `config` is its config.json.
std::unique_ptr<const TextCodec> load_codec(const std::filesystem::path& folder, const Json& config);

}  // namespace strop
