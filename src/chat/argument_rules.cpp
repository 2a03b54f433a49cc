#include "chat/argument_rules.h"

#include "base/error.h"
#include "chat/tools.h"
#include "grammar/regex.h"
#include "grammar/schema_cases.h"

namespace strop {
namespace {

constexpr std::string_view kXmlName = "^[^>\n]+$";

// A number counts as a fraction if it may be spelled as one.
unsigned types_besides_strings(const Shape& shape) {
  using namespace json_types;
  unsigned types = (shape.arrays.empty() ? 0 : kArray) | (shape.objects.empty() ? 0 : kObject);
  for (const NumberShape& number : shape.numbers) types |= number.is_integer ? kInteger : kFraction;
  for (const OrderedJson& value : shape.constants) {
    const bool has_point = value.is(OrderedJson::Kind::kNumber) && value.text.find_first_of(".eE") != std::string::npos;
    types |= has_point ? kFraction : of(value);
  }
  return types & ~kString;
}

}  // namespace

ArgumentRules::ArgumentRules(Grammar& grammar, const ToolFormat& format)
    : grammar_(grammar),
      is_xml_(format.syntax == ArgumentSyntax::kXml),
      values_(grammar, {.string_mark = format.string_mark, .has_any_order = true}),
      plain_(grammar, TextRules::Encoding::kUtf8) {}

ArgumentRules::Node ArgumentRules::rule(const Tool& tool, TypedTexts& typed) {
  const SchemaOptions options{.what = fmt::format("the schema of the tool {}", tool.name),
                              .is_strict = tool.is_strict,
                              .advice = "Leave it out, or give the tool \"strict\": false"};
  const Shapes shapes = read_schema(parameters_of(tool), options, grammar_.effort());
  const std::vector<Node> rules = values_.add(shapes);
  return is_xml_ ? xml_rule(shapes, rules, typed) : values_.rule({.objects = shapes.front().objects}, rules);
}

const Language& ArgumentRules::matching(std::string_view expression) {
  const auto [place, is_new] = languages_.try_emplace(expression);
  if (is_new) place->second = matching_anywhere(expression, grammar_.effort());
  return place->second;
}

SharedLanguage ArgumentRules::typed_texts(unsigned types) {
  using namespace json_types;
  // Templates print earlier values as Python does, and models follow them.
  constexpr std::pair<unsigned, std::string_view> kSpellings[] = {
      {kNull, "null|None"},
      {kBoolean, "true|false|True|False"},
      {kInteger, R"(-?(0|[1-9]\d*))"},
      {kFraction, R"(-?(0|[1-9]\d*)(\.\d+)?([eE][+-]?\d+)?)"},
      {kArray, R"(\[[\s\S]*)"},
      {kObject, R"(\{[\s\S]*)"}};
  SharedLanguage& language = typed_texts_[types];
  if (language || types == 0) return language;
  std::string expression;
  for (const auto& [type, spelling] : kSpellings) {
    if ((types & type) != 0) expression.append(expression.empty() ? "" : "|").append(spelling);
  }
  return language = std::make_shared<Language>(matching_whole(expression, grammar_.effort()));
}

ArgumentRules::Node ArgumentRules::xml_rule(const Shapes& shapes, std::span<const Node> rules, TypedTexts& typed) {
  std::map<std::string, unsigned> named_types;
  unsigned other_types = 0;
  for (const ObjectShape& object : shapes.front().objects) {
    for (const ObjectShape::Member& member : object.members)
      named_types[member.name] |= types_besides_strings(shapes[member.value]);
    for (const ObjectShape::Extra& extra : object.extras) other_types |= types_besides_strings(shapes[extra.value]);
  }
  std::vector<std::string> names;
  for (const auto& [name, types] : named_types) {
    typed.by_parameter[name] = typed_texts(types);
    names.push_back(name);
  }
  typed.of_others = typed_texts(other_types);

  const auto after_name = [&](ShapeId value, const SharedLanguage& not_strings) {
    return grammar_.literal(">\n",
                            grammar_.call(xml_value(shapes[value], rules, not_strings), blank(Grammar::kReturn)));
  };
  const auto named = [&](const ObjectShape::Member& member) {
    if (!matching(kXmlName).contains(member.name)) return grammar_.node();
    return grammar_.literal(std::string(kParameterOpen) + member.name, after_name(member.value, typed.of(member.name)));
  };
  const auto extra = [&](const ObjectShape::Extra& member) {
    Effort& effort = grammar_.effort();
    const Language free =
        member.names->intersection(matching(kXmlName), effort).without(Language::of(names, effort), effort);
    return grammar_.literal(kParameterOpen,
                            grammar_.call(plain_.rule(free), after_name(member.value, typed.of_others)));
  };
  const Node entry = grammar_.node();
  const Node close = grammar_.literal(kFunctionClose, Grammar::kReturn);
  for (const ObjectShape& object : shapes.front().objects)
    grammar_.add_skip(entry, grammar_.call(values_.members(object, {.named = named, .extra = extra}), close));
  return entry;
}

ArgumentRules::Node ArgumentRules::xml_value(const Shape& shape, std::span<const Node> rules,
                                             const SharedLanguage& not_strings) {
  const Node entry = grammar_.node();
  const Node tag = grammar_.literal(kParameterClose, Grammar::kReturn);
  const Node close = grammar_.either({tag, grammar_.literal("\n", tag)});
  Shape others{.numbers = shape.numbers, .arrays = shape.arrays, .objects = shape.objects};
  std::vector<std::string> listed;
  for (const OrderedJson& value : shape.constants) {
    if (value.is(OrderedJson::Kind::kString)) {
      listed.push_back(value.text);
      continue;
    }
    others.constants.push_back(value);
    if (value.is(OrderedJson::Kind::kNull)) grammar_.add_skip(entry, grammar_.literal("None", close));
    if (value.is(OrderedJson::Kind::kBoolean))
      grammar_.add_skip(entry, grammar_.literal(value.is_true() ? "True" : "False", close));
  }
  grammar_.add_skip(entry, grammar_.call(values_.rule(others, rules), close));
  for (const TextShape& text : shape.texts) grammar_.add_skip(entry, xml_text(text, not_strings));
  if (!listed.empty())
    grammar_.add_skip(entry,
                      xml_text({std::make_shared<Language>(Language::of(listed, grammar_.effort()))}, not_strings));
  return entry;
}

// With its closing tag.
ArgumentRules::Node ArgumentRules::xml_text(const TextShape& text, const SharedLanguage& not_strings) {
  const auto [place, is_new] = xml_texts_.try_emplace({text.language, text.longest, not_strings});
  if (!is_new) return place->second;
  Effort& effort = grammar_.effort();
  Language any = text.language->without(matching(kParameterClose), effort);
  if (not_strings) any = any.without(*not_strings, effort);
  const Language ends_no_line = any.without(matching("\n$"), effort);
  const Node tag = grammar_.literal(kParameterClose, Grammar::kReturn);
  return place->second = grammar_.either({grammar_.call(plain_.rule(any, text.longest), grammar_.literal("\n", tag)),
                                          grammar_.call(plain_.rule(ends_no_line, text.longest), tag)});
}

}  // namespace strop
