#pragma once

#include "base/json.h"
#include "base/report.h"

// Parts of a tokenizer.json, for the tokenizers whose files do not spell them out.
namespace strop {

inline Report step_of_type(const char* type) { return Report::record().add("type", type); }

/// `list_key` is "normalizers", "pretokenizers" or "decoders".
inline Report step_sequence(const char* list_key, std::initializer_list<Report> steps) {
  return step_of_type("Sequence").add(list_key, Report::list(steps));
}

/// `pattern_kind` is "String" or "Regex".
inline Report replace_step(const char* pattern_kind, const char* pattern, const char* content) {
  return step_of_type("Replace").add("pattern", Report::record().add(pattern_kind, pattern)).add("content", content);
}

/// The normalizer, pre_tokenizer and decoder of a BertTokenizer. What its `settings` leave open follows `normalizer`.
inline Report bert_steps(const Json& settings, const Json& normalizer) {
  const bool lowercase = settings["do_lower_case"].boolean_or(normalizer["lowercase"].boolean_or(true));
  const Json accents = settings.contains("strip_accents") ? settings["strip_accents"] : normalizer["strip_accents"];
  const bool chinese =
      settings["tokenize_chinese_chars"].boolean_or(normalizer["handle_chinese_chars"].boolean_or(true));
  return Report::record()
      .add("normalizer", step_of_type("BertNormalizer")
                             .add("clean_text", true)
                             .add("handle_chinese_chars", chinese)
                             .add("strip_accents", accents.boolean_or(lowercase))
                             .add("lowercase", lowercase))
      .add("pre_tokenizer", step_of_type("BertPreTokenizer"))
      .add("decoder", step_of_type("WordPiece").add("prefix", "##").add("cleanup", true));
}

inline Report metaspace_step() { return step_of_type("Metaspace").add("replacement", "▁"); }

/// Joins SentencePiece's pieces, and strips at most so many spaces from each end of the text.
inline Report piece_decoder(int leading_spaces, int trailing_spaces) {
  const Report strip =
      step_of_type("Strip").add("content", " ").add("start", leading_spaces).add("stop", trailing_spaces);
  return step_sequence("decoders",
                       {replace_step("String", "▁", " "), step_of_type("ByteFallback"), step_of_type("Fuse"), strip});
}

}  // namespace strop
