#include "jinja/lexer.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "jinja/strings.h"
#include "text/utf8.h"

namespace strop::jinja {
namespace {

std::string replace_in_source(std::string_view source, std::string_view old, const char* replacement) {
  return replace(MixedText::own(std::string(source)), old, MixedText::own(replacement), -1).bytes();
}

constexpr std::size_t kNowhere = std::string_view::npos;
constexpr std::size_t kLongestName = 200;

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool is_name_part(char c) { return is_digit(c) || c == '_' || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

// Appends what the escape at the start of `rest`, after its backslash, stands for. Returns its length.
std::size_t unescape(std::string_view rest, std::string& out) {
  constexpr std::string_view kLetters = "abfnrtv\\'\"";
  constexpr std::string_view kMeanings = "\a\b\f\n\r\t\v\\'\"";
  if (const std::size_t index = kLetters.find(rest[0]); index != kNowhere) {
    out += kMeanings[index];
    return 1;
  }
  if (rest[0] == '\n') return 1;
  const std::size_t digits = rest[0] == 'x' ? 2 : rest[0] == 'u' ? 4 : rest[0] == 'U' ? 8 : 0;
  const std::string_view number = digits == 0 ? rest.substr(0, 3) : rest.substr(1, digits);
  std::uint32_t code = 0;
  const char* end = std::from_chars(number.data(), number.data() + number.size(), code, digits == 0 ? 8 : 16).ptr;
  const bool broken = digits != 0 && static_cast<std::size_t>(end - number.data()) != digits;
  if (rest[0] == 'N' || broken || code > 0x10FFFF || (code >= 0xD800 && code < 0xE000)) {
    fail("this \\{} escape is not supported", rest[0]);
  }
  if (end == rest.data()) {
    out += '\\';
  } else {
    append_utf8(out, code);
  }
  return end - rest.data();
}

class Lexer {
 public:
  Lexer(std::string_view source, int& line) : source_(source), rest_(source), line_(line) {}

  std::vector<Token> run() {
    while (!rest_.empty()) {
      text_before(next_tag(0));
      if (rest_.empty()) break;
      const char kind = rest_[1];
      if (const std::size_t size = word_tag_size(0, "raw"); size != 0) {
        raw(size);
      } else if (kind == '#') {
        comment();
      } else {
        tag(kind == '%');
      }
    }
    emit(TokenKind::kEnd, "");
    return std::move(tokens_);
  }

 private:
  char at(std::size_t index) const { return index < rest_.size() ? rest_[index] : '\0'; }
  bool is_sign(std::size_t index) const { return at(index) == '-' || at(index) == '+'; }
  std::size_t after_space(std::size_t index) const {
    return rest_.size() - strip(rest_.substr(index), Ends::kLeft).size();
  }
  void emit(TokenKind kind, std::string_view text) { tokens_.push_back({kind, std::string(text), line_}); }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::size_t next_tag(std::size_t from) const {
    while ((from = rest_.find('{', from)) != kNowhere) {
      if (const char next = at(++from); next == '{' || next == '%' || next == '#') return from - 1;
    }
    return rest_.size();
  }

  void text_before(std::size_t size) {
    const bool starts_line = rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    std::string_view text = take(size);
    if (at(2) == '-') {
      text = strip(text, Ends::kRight);
    } else if (!rest_.empty() && at(1) != '{' && at(2) != '+') {
      const std::size_t last_line = text.rfind('\n') + 1;
      const bool only_indent = strip(text.substr(last_line), Ends::kLeft).empty();
      if (only_indent && (last_line > 0 || starts_line)) text = text.substr(0, last_line);
    }
    if (!text.empty()) emit(TokenKind::kText, text);
  }

  // Takes a tag up to `end`, and the white space that goes with it.
  void close(std::size_t end, bool trims_newline) {
    const char sign = at(end - 3);
    take(end);
    if (sign == '-') take(after_space(0));
    if (trims_newline && sign != '-' && sign != '+' && at(0) == '\n') take(1);
  }

  // The length of a tag at `start` that holds only `word`; 0 if there is none.
  std::size_t word_tag_size(std::size_t start, std::string_view word) const {
    if (at(start + 1) != '%') return 0;
    std::size_t index = after_space(start + (is_sign(start + 2) ? 3 : 2));
    if (!rest_.substr(index).starts_with(word)) return 0;
    index = after_space(index + word.size());
    if (is_sign(index)) ++index;
    return rest_.substr(index).starts_with("%}") ? index + 2 - start : 0;
  }

  void raw(std::size_t opening) {
    close(opening, false);
    std::size_t start = next_tag(0);
    while (start < rest_.size() && word_tag_size(start, "endraw") == 0) start = next_tag(start + 1);
    if (start == rest_.size()) fail("'raw' has no 'endraw'");
    text_before(start);
    close(word_tag_size(0, "endraw"), true);
  }

  void comment() {
    const std::size_t start = is_sign(2) ? 3 : 2;
    const std::size_t end = rest_.find("#}", start);
    if (end == kNowhere) fail("a comment is not closed");
    // The sign of an empty comment belongs to its opening.
    take(start);
    close(end + 2 - start, true);
  }

  void tag(bool is_block) {
    emit(is_block ? TokenKind::kOpenBlock : TokenKind::kOpenPrint, "");
    take(is_sign(2) ? 3 : 2);
    open_brackets_ = 0;
    for (take(after_space(0)); !rest_.empty(); take(after_space(0))) {
      const std::size_t sign = at(0) == '-' || (is_block && at(0) == '+') ? 1 : 0;
      if (open_brackets_ <= 0 && rest_.substr(sign).starts_with(is_block ? "%}" : "}}")) {
        emit(TokenKind::kClose, is_block ? "%}" : "}}");
        return close(sign + 2, is_block);
      }
      if (is_digit(at(0))) {
        number();
      } else if (is_name_part(at(0))) {
        name();
      } else if (at(0) == '"' || at(0) == '\'') {
        string();
      } else {
        symbol();
      }
    }
    fail("a tag is not closed");
  }

  void name() {
    const std::string_view word = take(std::ranges::find_if_not(rest_, is_name_part) - rest_.begin());
    if (word.size() > kLongestName) fail("a name of more than {} characters is not supported", kLongestName);
    emit(TokenKind::kName, word);
  }

  void number() {
    const auto after_digits = [&](std::size_t index) {
      while (is_digit(at(index)) || (at(index) == '_' && is_digit(at(index + 1)))) ++index;
      return index;
    };
    const std::size_t whole = after_digits(0);
    std::size_t end = whole;
    // In `a.0.1` both numbers are indices.
    if (tokens_.back().kind != TokenKind::kSymbol || tokens_.back().text != ".") {
      if (at(end) == '.' && is_digit(at(end + 1))) end = after_digits(end + 1);
      const std::size_t exponent = end + (is_sign(end + 1) ? 2 : 1);
      if ((at(end) == 'e' || at(end) == 'E') && is_digit(at(exponent))) end = after_digits(exponent);
    }
    emit(end == whole ? TokenKind::kInteger : TokenKind::kFloat, replace_in_source(take(end), "_", ""));
  }

  void string() {
    std::string text;
    std::size_t index = 1;
    while (index + 1 < rest_.size() && rest_[index] != rest_[0]) {
      if (const char c = rest_[index++]; c == '\\') {
        index += unescape(rest_.substr(index), text);
      } else {
        text += c;
      }
    }
    if (at(index) != rest_[0]) fail("a string is not closed");
    emit(TokenKind::kString, text);
    take(index + 1);
  }

  void symbol() {
    for (const std::string_view pair : {"//", "**", "==", "!=", "<=", ">="}) {
      if (rest_.starts_with(pair)) return emit(TokenKind::kSymbol, take(2));
    }
    if (std::string_view("([{").find(at(0)) != kNowhere) ++open_brackets_;
    if (std::string_view(")]}").find(at(0)) != kNowhere) --open_brackets_;
    emit(TokenKind::kSymbol, take(char_size(at(0))));
  }

  std::string_view source_;
  std::string_view rest_;
  int& line_;
  int open_brackets_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> lex(std::string_view source, int& line) {
  if (source.size() > kMaxSourceBytes) fail("the template is larger than {} MiB", kMaxSourceBytes >> 20);
  if (!is_utf8(source)) fail("the template is not UTF-8 at byte {}", valid_utf8_size(source));
  std::string text = replace_in_source(replace_in_source(source, "\r\n", "\n"), "\r", "\n");
  if (text.ends_with('\n')) text.pop_back();
  return Lexer(text, line).run();
}

}  // namespace strop::jinja
