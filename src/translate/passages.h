#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strop/translate.h"

// A format's reader lists the parts of a document. They are grouped into passages, each of which is translated as one
// text and written over its own bytes.
namespace strop::documents {

/// What a format allows in text.
struct Syntax {
  /// What to write for the character at `position`, so that it stays text. Empty if it may stand as it is.
  std::string (*escape)(std::string_view text, std::size_t position);
  bool shows_line_breaks = false;  ///< as a subtitle does; elsewhere a line break stands for a space
};

/// A range of the source. Whatever lies between two parts is markup.
struct Part {
  enum class Kind : unsigned char {
    kText,
    kEscaped,   ///< text of one character, after a backslash
    kEntity,    ///< such as &amp;
    kWord,      ///< has a part in the sentence and is not translated, as inline code
    kMarkup,    ///< may be empty, if only its nesting is known
    kSpace,     ///< readers may leave this and a plain line break within their text
    kBreak,     ///< a line break that a sentence may run over, with whatever must start the next line
    kBoundary,  ///< no sentence runs over it
  };
  Kind kind = Kind::kText;
  std::size_t begin = 0;
  std::size_t end = 0;
  int nesting = 0;  ///< 1 where an element opens, and -1 where one closes
};

struct LineBreak {
  std::string_view bytes;
  double place = 0;    ///< the share of the passage's bytes that come before it
  std::string markup;  ///< the tags among its bytes
};

struct Passage {
  std::size_t begin = 0;
  std::size_t end = 0;
  const Syntax* syntax = nullptr;  ///< null: plain text
  MarkedText source;               ///< on one line, with its entities decoded
  std::vector<int> nesting;        ///< what each of its spans opens or closes in all
  std::vector<LineBreak> breaks;
  std::map<std::string, std::string_view, std::less<>> entities;  ///< how the source spells these characters
};

/// `parts` are in the order of their beginnings. The passages refer to `source`.
void add_passages(std::string_view source, std::span<const Part> parts, const Syntax& syntax,
                  std::vector<Passage>& passages);

/// The bytes that replace the passage. Nothing if its text is gone, or its markup no longer fits.
std::optional<std::string> write_passage(const Passage& passage, const Translation& translation);

/// The texts before, between and after the spans, which are in order.
std::vector<std::string> stretches_of(const MarkedText& text);

bool holds_letter(std::string_view text);

}  // namespace strop::documents
