#pragma once

#include <string_view>
#include <vector>

// Text is valid UTF-8. The results are views into it, in order and never empty, and only whitespace lies outside them.
namespace strop {

/// A full stop, question mark or exclamation mark of any script.
bool is_stop_mark(char32_t code);

/// In doubt it does not split: a model copes with two sentences better than with half of one.
std::vector<std::string_view> split_sentences(std::string_view line);
/// Also splits inside quotations, and after an ellipsis or an abbreviation that may end a sentence.
std::vector<std::string_view> split_sentences_eagerly(std::string_view line);

/// Two parts, cut at the strongest boundary near the middle: between sentences, clauses, words or, at worst,
/// characters. A single character comes back whole. Repeat it until each part fits a model.
std::vector<std::string_view> halve_sentence(std::string_view sentence);

}  // namespace strop
