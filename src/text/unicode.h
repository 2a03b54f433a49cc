#pragma once

#include <cstddef>
#include <string>
#include <string_view>

// Character properties as the `tokenizers` library has them, whatever Unicode version this system's libraries follow.
// All text is valid UTF-8.
namespace strop {

bool is_whitespace(char32_t code);
bool is_numeric(char32_t code);
/// Includes ASCII symbols.
bool is_punctuation(char32_t code);
/// A regular expression's \w.
bool is_word(char32_t code);
bool is_mark(char32_t code);
bool is_nonspacing_mark(char32_t code);
/// What BERT's cleaning drops: controls other than tab and line ends, format and private characters, and U+FFFD.
bool is_control(char32_t code);

/// Where the whitespace that ends at `position` starts.
std::size_t skip_whitespace_backward(std::string_view text, std::size_t position);
/// Where the whitespace that starts at `position` ends.
std::size_t skip_whitespace(std::string_view text, std::size_t position);

void append_lowercase(std::string& text, char32_t code);

struct NormalForm {
  bool compatibility;
  bool composed;
};
std::string to_normal_form(std::string_view text, NormalForm form);

/// The length of the first extended grapheme cluster.
std::size_t grapheme_size(std::string_view text);

/// For a character newer than Unicode 14, an older one of the same category and UTF-8 length; otherwise itself.
char32_t older_stand_in(char32_t code);

}  // namespace strop
