#include "translate/span_patterns.h"

#include <algorithm>
#include <string>

#include "base/json.h"
#include "text/pattern.h"

namespace strop {
namespace {

// \w and \d mean ASCII, since Japanese puts no space before a placeholder. Each expression is bounded, or starts only
// at the start of a word, so that a long line takes linear time. In this syntax {n,m}+ repeats, and is not possessive.
Pattern usual_pattern(const std::string& expression) {
  return regex_pattern("(?WD)" + expression, Json::parse("{}", "translate")["a pattern for protected spans"]);
}

struct UsualSpan {
  SpanRole role;
  std::string_view signs;  ///< a match holds one of these, which spares plain prose most of the searches
  Pattern pattern;
};

std::vector<UsualSpan> compile_usual_spans() {
  const std::string attributes = R"((?:[ =](?>"[^"\n]{0,2000}"|'[^'\n<>]{0,2000}'|[^<>\n]){0,2000})?)";
  const std::string tag = R"([\w#][\w:.-]{0,60})" + attributes;
  const std::string style = "(?:[bius]|color|size|font|url|center|quote|code|wave|shake|cps)";
  const std::string conversion = R"([-+#0]?\d{0,3}(?:\.\d{1,3})?(?:hh?|ll?|z)?[sdifuxXeEgGcpor@])";
  const auto in_braces = [](const std::string& inner) { return R"(\{(?>[^{}\n])" + inner + R"(){0,300}\})"; };
  // An address ends before the sentence's punctuation, an unmatched bracket, or Chinese and Japanese text.
  const std::string rest_of_address =
      R"((?>(?!(?<=\w)[\x{3040}-\x{9FFF}])[^\s<>"()\[\]\\“”«»\x{3000}-\x{303F}\x{FF00}-\x{FF65}])"
      R"(|\([^\s<>()]{0,200}\)|\[\w{0,60}\])+(?<![.,;:!?'’…*]))";

  std::vector<UsualSpan> all;
  const auto add = [&](SpanRole role, std::string_view signs, const std::string& expression) {
    all.push_back({role, signs, usual_pattern(expression)});
  };
  add(SpanRole::kBreak, "<", R"(</?(?i:p|div|li|[uo]l|t[dhr]|h[1-6]|hr|table|title|option))" + attributes + "/?>");
  add(SpanRole::kBreak, "\\<", R"(\\t|(?:(?:\\[nrN]){1,8}|<br ?/?>)(?= ?[\p{Lu}•*-]))");
  add(SpanRole::kBreak, ":;=<^_xX",
      R"((?:[:;]'?-?(?:\)+|\(+)|(?<![\w:])(?:[:;=]-?[DPpO/|*)(]|<3+|\^_*+\^|[xX]D+|T_T|-_-))(?![\w/]))");
  add(SpanRole::kClosing, "/", "</(?:" + tag + R"()?>|\[/\w{1,30}\]|\{/\w{1,30}\})");
  add(SpanRole::kMark, "<", R"(<(?i:br|wbr) ?/?>|<!--(?>[^\n<-]|-(?!->)|<(?!!--))*+-->|<[!?][^<>\n]{1,500}>)");
  add(SpanRole::kMark, "\\\x1B",
      R"(\{\\[^{}\n]{0,2000}\}|\\[Cc]\[\d+\]|\\[nrN](?!\[)|\\h|\\[.|!^]|\e\[[\d;]*+[A-Za-z])");
  add(SpanRole::kOpening, "<[{",
      "<" + tag + R"(/?>|\[)" + style + R"((?:=[^\[\]\n]{1,500})?\]|\{(?:[bius]|)" + style + R"(=[^{}\n]{1,500})\})");
  add(SpanRole::kOrderedWord, "%{", R"((?:(?<!\d)|(?<=%\d))%)" + conversion + R"(|\{(?:[:!][^{}\n]{0,30})?\})");
  add(SpanRole::kWord, "%",
      R"(%(?:\d{1,2}\$|\(\w{1,60}\)))" + conversion +
          R"(|(?<!\d)%(?:[A-Za-z_]\w{1,60}%|L?\d{1,2}(?![\d.])|\d(?!\.?\d)))");
  add(SpanRole::kWord, "{", "[$%#]?" + in_braces("|" + in_braces("|" + in_braces(""))));
  add(SpanRole::kWord, "$@#", R"((?<!\w)(?:\$\(\w{1,60}\)|\$[A-Za-z_]\w*+\$?|[@#][A-Za-z_]\w++))");
  add(SpanRole::kWord, "[`", R"(\\[A-Za-z]{1,2}\[\d+\]|\[(?:\d{1,4}|\w{1,60}_\w{1,60})\]|(?<![\w`])`[^`\n]{1,200}`)");
  add(SpanRole::kWord, ":w", R"((?:(?<![A-Za-z])[A-Za-z][A-Za-z\d+]{1,15}://|\bwww\.|\bmailto:))" + rest_of_address);
  add(SpanRole::kWord, "@", R"((?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8})");
  add(SpanRole::kWord, ".",
      R"((?<![\w-]|\w\.)(?:[\w-]{1,63}\.){1,8}(?:com|org|net|edu|gov|io|dev|info|co\.uk|de|fr|jp|cn|ru|eu|)"
      R"(txt|json|xml|html|csv|pdf|png|jpg|zip|exe|dll|ini|cfg|log|py|js|md)\b(?:/)" +
          rest_of_address + ")?");
  add(SpanRole::kWord, "\\/", R"(\b[A-Z]:\\[\w.\\-]*\w|(?<![^\s("'])~?(?:/[\w.-]{0,100}\w){2,})");
  add(SpanRole::kWord, "_", R"(\b_*+[A-Za-z\d]++(?:_++[A-Za-z\d]++)++_*+)");
  add(SpanRole::kSign, "&\\",
      R"(&(?:#\d{1,7}|#[xX]\h{1,6}|[A-Za-z][A-Za-z\d]{1,30});|\\(?:u\h{4}|U\h{8}|x\h{2}|["'\\]))");
  add(SpanRole::kSign, "%<>:", R"(%%|>>+|<<+|(?<![\w:]):[a-z][a-z_]{1,30}:(?!\w))");
  return all;
}

}  // namespace

void find_usual_spans(std::string_view text, std::vector<KeptSpan>& spans) {
  static const std::vector<UsualSpan> kUsual = compile_usual_spans();
  for (const UsualSpan& usual : kUsual) {
    if (text.find_first_of(usual.signs) == std::string_view::npos) continue;
    usual.pattern(text, [&](std::size_t begin, std::size_t end) {
      spans.push_back({.range = {begin, end}, .role = usual.role});
    });
  }
}

bool spells_letter(std::string_view escape) {
  static const Pattern kLetter = usual_pattern(
      R"(&[A-Za-z]{1,2}(?:acute|grave|uml|circ|tilde|cedil|slash|ring|lig|caron);|\\u0(?:0[C-Fc-f]|[1-5]\h)\h)");
  bool found = false;
  kLetter(escape, [&](std::size_t begin, std::size_t end) { found = end - begin == escape.size(); });
  return found;
}

bool spells_apostrophe(std::string_view escape) {
  constexpr std::string_view kSpellings[] = {"\\'",   "\\u2019", "&apos;", "&rsquo;",
                                             "&#39;", "&#039;",  "&#x27;", "&#8217;"};
  return std::ranges::find(kSpellings, escape) != std::end(kSpellings);
}

}  // namespace strop
