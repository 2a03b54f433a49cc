#include "grammar/answer_shape.h"

#include "base/error.h"
#include "grammar/regex.h"
#include "grammar/value_rules.h"

namespace strop {
namespace {

Language read_regex_option(const std::string& expression, Effort& effort) {
  if (expression.size() > kMostSchemaBytes)
    fail("the regex has {} bytes, and the most is {} MiB", expression.size(), kMostSchemaBytes >> 20);
  try {
    return matching_whole(expression, effort);
  } catch (const Effort::Exhausted&) {
    throw;
  } catch (const Error& error) {
    fail("the regex cannot be used: {}", error.what());
  }
}

}  // namespace

AnswerShape::AnswerShape(Grammar& grammar, const GenerateOptions& options) : is_regex(options.regex.has_value()) {
  if (!is_regex) {
    rule = ValueRules(grammar, {}).add(read_schema(*options.schema, {}, grammar.effort())).front();
    return;
  }
  const Language language = read_regex_option(*options.regex, grammar.effort());
  rule = TextRules(grammar, TextRules::Encoding::kUtf8).rule(language);
  const Language blank_first = matching_anywhere(R"(^[\t-\r \x85\p{Z}])", grammar.effort());
  may_begin_blank = !language.intersection(blank_first, grammar.effort()).is_empty();
}

void AnswerShape::check(const Grammar& grammar) const {
  if (grammar.can_return(rule)) return;
  if (is_regex) fail("no text matches the regex");
  fail("no value satisfies the schema. Look for bounds that contradict each other, or for recursion without an end");
}

std::shared_ptr<const Grammar> answer_grammar(const GenerateOptions& options) {
  auto grammar = std::make_shared<Grammar>();
  const AnswerShape shape(*grammar, options);
  grammar->finish(shape.rule);
  shape.check(*grammar);
  return grammar;
}

}  // namespace strop
