#include "grammar/regex_syntax.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/utf8.h"

namespace strop {
namespace {

constexpr int kMostRegexDepth = 100;
constexpr int kMostRepeats = 100'000;

// A class is ASCII in one dialect and Unicode in the other. Under a negation, the wider reading is the safe one.
CharSet named_class(char letter, bool is_wide) {
  if (letter >= 'A' && letter <= 'Z') return ~named_class(static_cast<char>(letter - 'A' + 'a'), !is_wide);
  if (letter == 's') {
    const CharSet ascii = CharSet::of(U" \t\n\r\f\v");
    return is_wide ? ascii | CharSet::with_property("Z") | CharSet::of(U"\x1C\x1D\x1E\x1F\x85\xFEFF") : ascii;
  }
  if (!is_wide) {
    return letter == 'd' ? CharSet::between('0', '9') : CharSet({{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}});
  }
  // What is unassigned here may be a letter or a digit in a later version of Unicode.
  static const CharSet digits = CharSet::with_property("Nd") | CharSet::with_property("Cn");
  if (letter == 'd') return digits;
  static const CharSet words = digits | CharSet::with_property("L") | CharSet::with_property("N") |
                               CharSet::with_property("M") | CharSet::with_property("Pc");
  return words;
}

class RegexParser {
 public:
  using Kind = RegexNode::Kind;

  RegexParser(std::string_view text, Effort& effort) : text_(text), effort_(effort) {}

  RegexNode whole() {
    RegexNode node = choice();
    if (!at_end()) refuse("a \")\" that closes nothing");
    return node;
  }

 private:
  bool at_end() const { return at_ == text_.size(); }
  bool sees(std::string_view word) const { return text_.substr(at_).starts_with(word); }
  bool sees_any(std::string_view letters) const { return !at_end() && letters.find(text_[at_]) != std::string::npos; }
  bool take(std::string_view word) {
    const bool is_there = sees(word);
    if (is_there) at_ += word.size();
    return is_there;
  }
  [[noreturn]] void refuse(std::string_view what) const { fail("it has {}, at byte {}", what, at_); }

  std::string_view take_until(char closer) {
    const std::size_t end = text_.find(closer, at_);
    if (end == std::string_view::npos) refuse(fmt::format("no closing \"{}\"", closer));
    const std::string_view inside = text_.substr(at_, end - at_);
    at_ = end + 1;
    return inside;
  }

  RegexNode choice() {
    if (++depth_ > kMostRegexDepth) refuse(fmt::format("more than {} nested groups", kMostRegexDepth));
    RegexNode node{.kind = Kind::kChoice};
    do {
      RegexNode& sequence = node.parts.emplace_back();
      while (!at_end() && !sees_any("|)")) sequence.parts.push_back(repeated(atom()));
    } while (take("|"));
    --depth_;
    return node;
  }

  std::optional<int> count() {
    if (!sees_any("0123456789")) return std::nullopt;
    int value = 0;
    for (; sees_any("0123456789"); ++at_) {
      value = value * 10 + (text_[at_] - '0');
      if (value > kMostRepeats) refuse(fmt::format("a count above {}", kMostRepeats));
    }
    return value;
  }

  // A brace that begins no count is an ordinary character.
  bool take_counts(RegexNode& node) {
    const std::size_t start = at_;
    if (!take("{")) return false;
    const std::optional<int> fewest = count();
    node.fewest = fewest.value_or(0);
    node.most = take(",") ? count() : fewest;
    if ((fewest || node.most) && take("}")) return true;
    at_ = start;
    return false;
  }

  RegexNode repeated(RegexNode part) {
    RegexNode node{.kind = Kind::kRepeat};
    if (take("+")) {
      node.fewest = 1;
    } else if (take("?")) {
      node.most = 1;
    } else if (!take("*") && !take_counts(node)) {
      return part;
    }
    if (node.most && *node.most < node.fewest) refuse("a count whose bounds are in the wrong order");
    if (sees("+")) refuse("a possessive repetition, which cannot be enforced");
    take("?");  // a lazy repetition matches the same texts
    node.parts.push_back(std::move(part));
    return node;
  }

  RegexNode group() {
    RegexNode node;
    if (sees("?<=") || sees("?<!")) refuse("a lookbehind, which cannot be enforced");
    if (take("?=")) {
      node.kind = Kind::kAhead;
    } else if (take("?!")) {
      node.kind = Kind::kNotAhead;
    } else if (take("?<") || take("?P<")) {
      take_until('>');
    } else if (!take("?:") && sees("?")) {
      refuse("a flag or a kind of group that is not supported");
    }
    const bool was_wide = is_wide_;
    is_wide_ = is_wide_ != (node.kind == Kind::kNotAhead);
    node.parts.push_back(choice());
    is_wide_ = was_wide;
    if (!take(")")) refuse("no closing \")\"");
    return node;
  }

  RegexNode atom() {
    if (take("(")) return group();
    if (take("^") || take("\\A")) return {.kind = Kind::kStart};
    if (take("$") || take("\\Z") || take("\\z")) return {.kind = Kind::kEnd};
    if (sees("\\b") || sees("\\B")) refuse("a word boundary, which cannot be enforced");
    if (RegexNode counts; sees_any("*+?") || take_counts(counts)) refuse("a repetition of nothing");
    RegexNode node{.kind = Kind::kCharacter};
    if (take(".")) {
      node.characters = ~CharSet::of(is_wide_ ? U"\n" : U"\n\r\u2028\u2029");
    } else if (take("[")) {
      node.characters = bracketed();
    } else if (std::optional<CharSet> named = take_class(is_wide_)) {
      node.characters = std::move(*named);
    } else {
      const char32_t code = character();
      node.characters = CharSet::between(code, code);
    }
    effort_.spend(20 + node.characters.ranges().size());
    return node;
  }

  std::optional<CharSet> take_class(bool is_wide) {
    if (const bool is_negated = take("\\P{"); is_negated || take("\\p{")) {
      effort_.spend(20'000);
      const CharSet set = CharSet::with_property(take_until('}'));
      return is_negated ? ~set : set;
    }
    for (const char letter : std::string_view("dDsSwW")) {
      if (!take(std::string{'\\', letter})) continue;
      CharSet set = named_class(letter, is_wide);
      effort_.spend(10 * set.ranges().size());
      return set;
    }
    return std::nullopt;
  }

  CharSet bracketed() {
    const bool is_negated = take("^");
    if (sees("]")) refuse("a \"]\" at the start of a class, which dialects read differently. Write \\]");
    std::vector<CharSet::Range> ranges;
    std::string letters;
    while (!take("]")) {
      if (at_end()) refuse("no closing \"]\"");
      if (sees("[:")) refuse("a POSIX class, which is not supported");
      if (const std::optional<CharSet> named = take_class(is_wide_ != is_negated)) {
        ranges.insert(ranges.end(), named->ranges().begin(), named->ranges().end());
        letters += text_[at_ - 1];
        continue;
      }
      const char32_t first = character();
      const char32_t last = !sees("-]") && take("-") ? character() : first;
      if (last < first) refuse("a range whose ends are in the wrong order");
      ranges.push_back({first, last});
    }
    // [\s\S] is every character in either reading.
    for (const std::string_view pair : {"dD", "sS", "wW"}) {
      if (std::ranges::count(letters, pair[0]) > 0 && std::ranges::count(letters, pair[1]) > 0)
        ranges = {{0, CharSet::kLast}};
    }
    const CharSet set(std::move(ranges));
    return is_negated ? ~set : set;
  }

  char32_t hexadecimal(std::string_view digits) const {
    std::uint32_t code = 0;
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), code, 16);
    if (error != std::errc() || end != digits.data() + digits.size() || code > CharSet::kLast)
      refuse("an escape that spells no character");
    return code;
  }

  char32_t take_digits(std::size_t digits) {
    if (text_.size() - at_ < digits) refuse("an escape that spells no character");
    at_ += digits;
    return hexadecimal(text_.substr(at_ - digits, digits));
  }

  char32_t character() {
    const bool is_escaped = take("\\");
    if (at_end()) refuse("an early end");
    if (!is_escaped) return next_char(text_, at_);
    if (take("u{") || take("x{")) return hexadecimal(take_until('}'));
    if (take("x")) return take_digits(2);
    if (take("U")) return take_digits(8);
    if (take("u")) {
      const char32_t code = take_digits(4);
      if (!U_IS_SURROGATE(code)) return code;
      const char32_t second = take("\\u") ? take_digits(4) : 0;
      if (code >= 0xDC00 || second < 0xDC00 || second > 0xDFFF) refuse("half of a surrogate pair");
      return 0x10000 + ((code - 0xD800) << 10) + (second - 0xDC00);
    }
    if (sees_any("123456789k")) refuse("a backreference, which cannot be enforced");
    const char32_t code = next_char(text_, at_);
    constexpr std::u32string_view kLetters = U"0bfnrtv";
    const std::size_t known = kLetters.find(code);
    if (known != std::u32string_view::npos && !(code == '0' && sees_any("01234567"))) return U"\0\b\f\n\r\t\v"[known];
    if (code != '_' && named_class('w', false).contains(code))
      refuse(fmt::format("the escape \\{}, which is not supported", static_cast<char>(code)));
    return code;
  }

  std::string_view text_;
  Effort& effort_;
  std::size_t at_ = 0;
  int depth_ = 0;
  bool is_wide_ = false;
};

}  // namespace

RegexNode parse_regex(std::string_view expression, Effort& effort) {
  if (!is_utf8(expression)) fail("it is not UTF-8");
  return RegexParser(expression, effort).whole();
}

}  // namespace strop
