#pragma once

#include <map>
#include <optional>
#include <string>

#include "grammar/grammar.h"
#include "grammar/language.h"

namespace strop {

/// Adds the spellings of characters and texts to a grammar.
class TextRules {
 public:
  using Node = Grammar::Node;
  enum class Encoding { kUtf8, kInJsonString };

  TextRules(Grammar& grammar, Encoding encoding) : grammar_(grammar), encoding_(encoding) {}

  /// A rule for any text of the language that has at most so many characters.
  Node rule(const Language& language, std::optional<std::uint64_t> longest = std::nullopt);
  /// `text` is UTF-8.
  Node literal(std::string_view text, Node next);

 private:
  Node character(const CharSet& set);
  void add_utf8(Node from, const CharSet& set);
  void add_escapes(Node from, const CharSet& set);

  Grammar& grammar_;
  Encoding encoding_;
  std::map<CharSet, Node> characters_;
};

/// Bytes that end a stretch of free text.
struct Trigger {
  std::string bytes;
  std::optional<Grammar::Node> next;  ///< none: these bytes may not be written
  bool is_only_at_start = false;      ///< it counts only if nothing but white space came before it
};

/// Any bytes, up to and with the first trigger. With `may_end` the rule may also return before any.
Grammar::Node free_text(Grammar& grammar, std::span<const Trigger> triggers, bool may_end);

}  // namespace strop
