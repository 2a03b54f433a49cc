#include "grammar/text_rules.h"

#include <algorithm>
#include <functional>

#include "text/text_file.h"
#include "text/utf8.h"

namespace strop {
namespace {

using DigitRanges = std::vector<CharSet::Range>;

// Cuts a range of numbers into boxes, in each of which every digit has a range of its own. The first digit takes all
// the bits that the others leave.
void for_each_box(CharSet::Range range, int digits, int bits, const std::function<void(const DigitRanges&)>& visit) {
  const auto [first, last] = range;
  for (int place = 1; place < digits; ++place) {
    const char32_t low = (char32_t{1} << (bits * place)) - 1;
    if ((first & ~low) == (last & ~low)) break;
    if ((first & low) == 0 && (last & low) == low) continue;
    const char32_t cut = (first & low) != 0 ? (first | low) + 1 : last & ~low;
    for_each_box({first, cut - 1}, digits, bits, visit);
    return for_each_box({cut, last}, digits, bits, visit);
  }
  DigitRanges box;
  for (int place = digits - 1; place >= 0; --place) {
    const char32_t mask = place == digits - 1 ? ~char32_t{0} : (char32_t{1} << bits) - 1;
    box.push_back({(first >> (bits * place)) & mask, (last >> (bits * place)) & mask});
  }
  visit(box);
}

// Without its backslash.
Grammar::Node unicode_escape(Grammar& grammar, CharSet::Range units, Grammar::Node next) {
  const Grammar::Node digits = grammar.node();
  for_each_box(units, 4, 4, [&](const DigitRanges& box) {
    Grammar::Node node = next;
    for (auto digit = box.rbegin(); digit != box.rend(); ++digit) {
      const Grammar::Node before = grammar.node();
      const auto add = [&](char32_t first, char32_t last, char32_t zero) {
        if (first > last) return;
        grammar.add(before, {.kind = Grammar::Edge::Kind::kBytes,
                             .first = static_cast<std::uint8_t>(zero + first),
                             .last = static_cast<std::uint8_t>(zero + last),
                             .next = node});
      };
      add(digit->first, std::min<char32_t>(digit->last, 9), '0');
      for (const char32_t ten : {U'a', U'A'}) add(std::max<char32_t>(digit->first, 10), digit->last, ten - 10);
      node = before;
    }
    grammar.add_skip(digits, node);
  });
  return grammar.literal("u", digits);
}

}  // namespace

void TextRules::add_utf8(Node from, const CharSet& set) {
  constexpr CharSet::Range kOfLength[] = {{0, 0x7F}, {0x80, 0x7FF}, {0x800, 0xFFFF}, {0x10000, CharSet::kLast}};
  constexpr char32_t kLeads[] = {0, 0xC0, 0xE0, 0xF0};
  for (const auto& [first, last] : set.ranges()) {
    for (int extra = 0; extra < 4; ++extra) {
      const CharSet::Range range{std::max(first, kOfLength[extra].first), std::min(last, kOfLength[extra].last)};
      if (range.first > range.last) continue;
      for_each_box(range, extra + 1, 6, [&](const DigitRanges& box) {
        Node node = Grammar::kReturn;
        for (int i = extra; i > 0; --i) node = grammar_.bytes(0x80 | box[i].first, 0x80 | box[i].last, node);
        grammar_.add(from, {.kind = Grammar::Edge::Kind::kBytes,
                            .first = static_cast<std::uint8_t>(kLeads[extra] | box[0].first),
                            .last = static_cast<std::uint8_t>(kLeads[extra] | box[0].last),
                            .next = node});
      });
    }
  }
}

void TextRules::add_escapes(Node from, const CharSet& set) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t/";
  constexpr std::string_view kLetters = "\"\\bfnrt/";
  // Where a model is being steered, a needless escape would be a way to write \u0061 for "a".
  const bool is_free = set.contains(CharSet::kLast);
  std::string letters;
  for (std::size_t i = 0; i < kEscaped.size(); ++i) {
    if (set.contains(kEscaped[i]) && (is_free || kEscaped[i] != '/')) letters += kLetters[i];
  }
  if (!letters.empty()) grammar_.add_skip(from, grammar_.any_of(letters, Grammar::kReturn));
  const CharSet escaped = is_free ? set : set & ~CharSet::between(' ', '~');
  for (const auto& [first, last] : escaped.ranges()) {
    if (first <= 0xFFFF)
      grammar_.add_skip(from, unicode_escape(grammar_, {first, std::min<char32_t>(last, 0xFFFF)}, Grammar::kReturn));
    if (last <= 0xFFFF) continue;
    for_each_box({std::max<char32_t>(first, 0x10000) - 0x10000, last - 0x10000}, 2, 10, [&](const DigitRanges& pair) {
      const Node second = grammar_.literal(
          "\\", unicode_escape(grammar_, {0xDC00 + pair[1].first, 0xDC00 + pair[1].last}, Grammar::kReturn));
      grammar_.add_skip(from, unicode_escape(grammar_, {0xD800 + pair[0].first, 0xD800 + pair[0].last}, second));
    });
  }
}

TextRules::Node TextRules::character(const CharSet& set) {
  if (const auto found = characters_.find(set); found != characters_.end()) return found->second;
  const Node from = grammar_.node();
  if (encoding_ == Encoding::kUtf8) {
    add_utf8(from, set);
  } else {
    add_utf8(from, set & ~CharSet({{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}));
    const Node after_backslash = grammar_.node();
    add_escapes(after_backslash, set);
    grammar_.add_skip(from, grammar_.literal("\\", after_backslash));
  }
  return characters_[set] = from;
}

TextRules::Node TextRules::rule(const Language& language, std::optional<std::uint64_t> longest) {
  const std::vector<int> distances = longest ? language.distances() : std::vector<int>();
  std::vector<Node> nodes(language.states().size());
  for (Node& node : nodes) node = grammar_.node();
  if (longest && static_cast<std::uint64_t>(distances.front()) > *longest) return nodes.front();
  for (std::size_t index = 0; index < nodes.size(); ++index) {
    const Language::State& state = language.states()[index];
    grammar_.effort().spend(2 * state.edges.size());
    if (state.accepts) grammar_.add_skip(nodes[index], Grammar::kReturn);
    std::map<int, std::vector<CharSet::Range>> by_target;
    for (const Language::Edge& edge : state.edges) by_target[edge.target].push_back({edge.first, edge.last});
    for (auto& [target, ranges] : by_target) {
      Grammar::Edge edge{
          .kind = Grammar::Edge::Kind::kCall, .rule = character(CharSet(std::move(ranges))), .next = nodes[target]};
      if (longest) {
        // It leaves room for the characters that must still follow.
        edge.kind = Grammar::Edge::Kind::kCountedCall;
        edge.operand = *longest - std::min<std::uint64_t>(*longest, distances[target]);
      }
      grammar_.add(nodes[index], edge);
    }
  }
  return nodes.front();
}

TextRules::Node TextRules::literal(std::string_view text, Node next) {
  if (encoding_ == Encoding::kUtf8) return grammar_.literal(text, next);
  for (std::size_t at = text.size(); at > 0;) {
    const char32_t code = previous_char(text, at);
    const bool is_plain = code >= ' ' && code <= '~' && code != '"' && code != '\\';
    next = is_plain ? grammar_.bytes(code, code, next) : grammar_.call(character(CharSet::between(code, code)), next);
  }
  return next;
}

Grammar::Node free_text(Grammar& grammar, std::span<const Trigger> triggers, bool may_end) {
  // A state is the longest ending of the text that begins a trigger, and whether only white space came before that.
  using Place = std::pair<std::string, bool>;
  std::map<Place, Grammar::Node> nodes;
  std::vector<Place> waiting;
  const auto node_of = [&](const Place& place) {
    const auto [found, is_new] = nodes.emplace(place, 0);
    if (is_new) {
      found->second = grammar.node();
      waiting.push_back(place);
    }
    return found->second;
  };
  const auto after = [&](std::string_view text, bool is_at_start) -> std::optional<Grammar::Node> {
    for (;; text.remove_prefix(1)) {
      for (const Trigger& trigger : triggers) {
        if ((trigger.is_only_at_start && !is_at_start) || !trigger.bytes.starts_with(text)) continue;
        return trigger.bytes.size() == text.size() ? trigger.next : node_of({std::string(text), is_at_start});
      }
      if (text.empty()) return node_of({"", is_at_start});
      is_at_start = is_at_start && is_blank(text.substr(0, 1));
    }
  };
  const Grammar::Node start = node_of({"", true});
  while (!waiting.empty()) {
    const Place place = std::move(waiting.back());
    waiting.pop_back();
    const Grammar::Node from = nodes[place];
    if (may_end) grammar.add_skip(from, Grammar::kReturn);
    // All bytes that no trigger has lead to the same place.
    std::vector<std::optional<Grammar::Node>> targets(256, node_of({"", false}));
    std::string telling(kBlanks);
    for (const Trigger& trigger : triggers) telling += trigger.bytes;
    std::ranges::sort(telling);
    telling.erase(std::unique(telling.begin(), telling.end()), telling.end());
    for (const char c : telling) targets[static_cast<std::uint8_t>(c)] = after(place.first + c, place.second);
    for (std::size_t first = 0, last = 0; first < targets.size(); first = last + 1) {
      for (last = first; last + 1 < targets.size() && targets[last + 1] == targets[first];) ++last;
      if (!targets[first]) continue;
      grammar.add(from, {.kind = Grammar::Edge::Kind::kBytes,
                         .first = static_cast<std::uint8_t>(first),
                         .last = static_cast<std::uint8_t>(last),
                         .next = *targets[first]});
    }
  }
  return start;
}

}  // namespace strop
