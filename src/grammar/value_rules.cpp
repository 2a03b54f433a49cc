#include "grammar/value_rules.h"

#include <algorithm>

#include "grammar/regex.h"

namespace strop {
namespace {

using EdgeKind = Grammar::Edge::Kind;
constexpr Grammar::Node kDone = Grammar::kReturn;

// Small models fill an answer with white space if they may.
constexpr int kMostIndent = 40;
constexpr std::size_t kMemoryBits = 64;

Grammar::Node blank_rule(Grammar& grammar) {
  Grammar::Node indent = kDone;
  for (int i = 0; i < kMostIndent; ++i) indent = grammar.either({grammar.any_of(" \t", indent), kDone});
  return grammar.either({kDone, grammar.literal(" ", kDone), grammar.literal("\n", indent)});
}

}  // namespace

ValueRules::ValueRules(Grammar& grammar, ValueSyntax syntax)
    : grammar_(grammar),
      syntax_(std::move(syntax)),
      plain_(grammar, TextRules::Encoding::kUtf8),
      inside_string_(grammar,
                     syntax_.string_mark.empty() ? TextRules::Encoding::kInJsonString : TextRules::Encoding::kUtf8),
      blank_(blank_rule(grammar)),
      comma_(grammar.literal(",", blank(kDone))) {
  if (syntax_.string_mark.empty()) {
    syntax_.string_mark = "\"";
  } else {
    bare_keys_ = matching_whole(ValueSyntax::kBareKey, grammar.effort());
  }
}

std::vector<ValueRules::Node> ValueRules::add(const Shapes& shapes) {
  std::vector<Node> rules(shapes.size());
  for (Node& entry : rules) entry = grammar_.node();
  for (std::size_t id = 0; id < shapes.size(); ++id) grammar_.add_skip(rules[id], rule(shapes[id], rules));
  return rules;
}

ValueRules::Node ValueRules::rule(const Shape& shape, std::span<const Node> rules) {
  const Node entry = grammar_.node();
  for (const OrderedJson& value : shape.constants) grammar_.add_skip(entry, constant(value, kDone));
  for (const TextShape& text : shape.texts) grammar_.add_skip(entry, string(text));
  for (const NumberShape& number : shape.numbers) {
    const auto [place, is_new] = numbers_.try_emplace(number.spellings);
    if (is_new) place->second = plain_.rule(*number.spellings);
    grammar_.add_skip(entry, place->second);
  }
  for (const ArrayShape& each : shape.arrays) grammar_.add_skip(entry, array(each, rules));
  for (const ObjectShape& each : shape.objects) grammar_.add_skip(entry, object(each, rules));
  return entry;
}

ValueRules::Node ValueRules::quoted(Node inside) {
  return grammar_.literal(syntax_.string_mark, grammar_.call(inside, grammar_.literal(syntax_.string_mark, kDone)));
}

ValueRules::Node ValueRules::string(const TextShape& text) {
  const auto [place, is_new] = strings_.try_emplace({text.language, text.longest});
  if (is_new) place->second = quoted(inside_string_.rule(*text.language, text.longest));
  return place->second;
}

ValueRules::Node ValueRules::string(std::string_view text, Node next) {
  return grammar_.literal(syntax_.string_mark,
                          inside_string_.literal(text, grammar_.literal(syntax_.string_mark, next)));
}

ValueRules::Node ValueRules::colon(Node next) {
  return grammar_.literal(":", grammar_.either({next, grammar_.literal(" ", next)}));
}

ValueRules::Node ValueRules::key(std::string_view name, Node next) {
  next = colon(next);
  if (!bare_keys_ || !bare_keys_->contains(name)) return string(name, next);
  return grammar_.either({string(name, next), grammar_.literal(name, next)});
}

ValueRules::Node ValueRules::constant(const OrderedJson& value, Node next) {
  if (value.is(OrderedJson::Kind::kString)) return string(value.text, next);
  const bool is_object = value.is(OrderedJson::Kind::kObject);
  if (!is_object && !value.is(OrderedJson::Kind::kArray)) return grammar_.literal(value.text, next);
  next = blank(grammar_.literal(is_object ? "}" : "]", next));
  for (std::size_t i = value.items.size(); i-- > 0;) {
    next = constant(value.items[i], next);
    if (is_object) next = key(value.keys[i], next);
    next = grammar_.call(i > 0 ? comma_ : blank_, next);
  }
  return grammar_.literal(is_object ? "{" : "[", next);
}

ValueRules::Node ValueRules::array(const ArrayShape& shape, std::span<const Node> rules) {
  if (shape.fewest > shape.most.value_or(shape.fewest)) return grammar_.node();
  const Node close = blank(grammar_.literal("]", kDone));
  const Node other = rules[shape.other_items];
  if (shape.unique_items) {
    std::vector<Choice> once;
    for (const OrderedJson& value : *shape.unique_items) once.push_back({constant(value, kDone)});
    const Node items = blank(grammar_.call(in_any_order(once, {}, comma_, false), close));
    return grammar_.literal("[", shape.fewest == 0 ? grammar_.either({close, items}) : items);
  }
  // Each of the first items has a node of its own, and the others are counted.
  std::uint64_t listed = std::max<std::uint64_t>({shape.fewest, shape.first_items.size(), 1});
  listed = std::min(listed, shape.most.value_or(listed));
  Node next = grammar_.either({close});
  grammar_.add(next, {.kind = shape.most ? EdgeKind::kCountedCall : EdgeKind::kCall,
                      .rule = grammar_.call(comma_, grammar_.call(other, kDone)),
                      .next = next,
                      .operand = shape.most ? *shape.most - listed : 0});
  for (std::uint64_t i = listed; i-- > 0;) {
    const Node item = grammar_.call(i < shape.first_items.size() ? rules[shape.first_items[i]] : other, next);
    next = grammar_.call(i > 0 ? comma_ : blank_, item);
    if (i >= shape.fewest) next = grammar_.either({close, next});
  }
  return grammar_.literal("[", next);
}

ValueRules::Node ValueRules::object(const ObjectShape& shape, std::span<const Node> rules) {
  const auto named = [&](const ObjectShape::Member& member) {
    return key(member.name, grammar_.call(rules[member.value], kDone));
  };
  const auto extra = [&](const ObjectShape::Extra& member) {
    Node name = quoted(inside_string_.rule(*member.names));
    if (bare_keys_)
      name = grammar_.either({name, plain_.rule(member.names->intersection(*bare_keys_, grammar_.effort()))});
    return grammar_.call(name, colon(grammar_.call(rules[member.value], kDone)));
  };
  ObjectShape filled = shape;
  filled.fewest = std::max<std::uint64_t>(shape.fewest, 1);
  const Node close = blank(grammar_.literal("}", kDone));
  const Node inside =
      blank(grammar_.call(members(filled, {.named = named, .extra = extra, .separator = comma_}), close));
  const bool may_be_empty = shape.fewest == 0 && std::ranges::none_of(shape.members, &ObjectShape::Member::is_required);
  return grammar_.literal("{", may_be_empty ? grammar_.either({close, inside}) : inside);
}

ValueRules::Node ValueRules::members(const ObjectShape& object, const MemberSyntax& syntax) {
  std::vector<Choice> named;
  for (const ObjectShape::Member& member : object.members) named.push_back({syntax.named(member), member.is_required});
  std::vector<Node> extras;
  for (const ObjectShape::Extra& member : object.extras) extras.push_back(syntax.extra(member));
  if (!syntax_.has_any_order || named.size() > kMemoryBits || object.fewest > 1 || object.most)
    return in_order(object, named, extras, syntax.separator);
  return in_any_order(named, extras, syntax.separator, object.fewest == 0);
}

// The memory has a bit for each of `once` that has been written.
ValueRules::Node ValueRules::in_any_order(std::span<const Choice> once, std::span<const Node> often, Node separator,
                                          bool may_be_empty) {
  const Node first = grammar_.node();
  const Node later = grammar_.node();
  const auto add_call = [&](EdgeKind kind, Node called, std::uint64_t bit) {
    grammar_.add(first, {.kind = kind, .rule = called, .next = later, .operand = bit});
    grammar_.add(later, {.kind = kind, .rule = grammar_.call(separator, called), .next = later, .operand = bit});
  };
  std::uint64_t required = 0;
  Node all_required = kDone;  // never run: it only shows whether they can all be written
  for (std::size_t i = 0; i < once.size(); ++i) {
    add_call(EdgeKind::kOnceCall, once[i].rule, std::uint64_t{1} << i);
    if (!once[i].is_required) continue;
    required |= std::uint64_t{1} << i;
    all_required = grammar_.call(once[i].rule, all_required);
  }
  for (const Node each : often) add_call(EdgeKind::kCall, each, 0);
  grammar_.add(later, {.kind = EdgeKind::kSkipIfAll, .rule = all_required, .operand = required});
  if (may_be_empty && required == 0) grammar_.add_skip(first, kDone);
  return first;
}

// A node for each member and each count of members before it, as far as counts matter.
ValueRules::Node ValueRules::in_order(const ObjectShape& object, std::span<const Choice> named,
                                      std::span<const Node> extras, Node separator) {
  const bool has_limit = object.most && (!extras.empty() || *object.most < named.size());
  const std::uint64_t top =
      has_limit ? std::min<std::uint64_t>(*object.most, named.size() + 1) : std::max<std::uint64_t>(object.fewest, 1);
  const auto write = [&](Node called, std::uint64_t count, Node next) {
    const Node member = grammar_.call(called, next);
    return count > 0 ? grammar_.call(separator, member) : member;
  };
  const Node extra = grammar_.node();
  for (const Node each : extras) grammar_.add_skip(extra, each);
  std::vector<Node> next(top + 1);
  for (std::uint64_t count = 0; count <= top; ++count) {
    next[count] = grammar_.node();
    if (count >= object.fewest) grammar_.add_skip(next[count], kDone);
    // Free names may repeat, so all of them together count as one towards the fewest.
    if (count + 1 < object.fewest || (has_limit && count >= *object.most)) continue;
    const Node more = grammar_.either({kDone});
    grammar_.add(more, {.kind = has_limit ? EdgeKind::kCountedCall : EdgeKind::kCall,
                        .rule = write(extra, 1, kDone),
                        .next = more,
                        .operand = has_limit ? *object.most - count - 1 : 0});
    grammar_.add_skip(next[count], write(extra, count, more));
  }
  for (auto member = named.rbegin(); member != named.rend(); ++member) {
    for (std::uint64_t count = 0; count <= top; ++count) {
      const Node node = member->is_required ? grammar_.node() : grammar_.either({next[count]});
      if (count < top || !has_limit)
        grammar_.add_skip(node, write(member->rule, count, next[std::min(count + 1, top)]));
      next[count] = node;
    }
  }
  return next.front();
}

}  // namespace strop
