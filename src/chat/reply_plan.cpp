#include "chat/reply_plan.h"

#include <algorithm>

#include "base/error.h"
#include "chat/argument_rules.h"
#include "chat/tools.h"
#include "grammar/answer_shape.h"
#include "grammar/marks.h"

namespace strop {
namespace {

// The calls of a reply, from the end of a trigger on.
class CallRules {
 public:
  using Node = Grammar::Node;

  CallRules(Grammar& grammar, const ToolFormat& format, const ToolOptions& options, ReplyPlan& plan)
      : grammar_(grammar), arguments_(grammar, format), name_(grammar.node()) {
    const bool is_parallel = options.is_parallel && options.only.empty() && !format.to_next_name.empty();
    // A line break after a call must not commit the model to another.
    const bool may_trail = is_parallel && format.after_calls.empty() && format.to_next_name.starts_with('~');
    Node after_call = pattern(may_trail ? "~" : format.after_calls, Grammar::kReturn);
    if (is_parallel) after_call = grammar.either({after_call, pattern(format.to_next_name, name_)});
    after_call = any_pattern(format.after_arguments, after_call);
    for (const Tool& tool : options.tools) {
      if (!options.only.empty() && tool.name != options.only) continue;
      const Node rule = rules_[tool.name] = arguments_.rule(tool, plan.tools_by_name[tool.name]);
      grammar.add_skip(name_,
                       grammar.literal(tool.name, any_pattern(format.after_name, grammar.call(rule, after_call))));
    }
  }

  Node after(const ToolFormat::Opener& opener) { return pattern(opener.to_name, name_); }

  void check() const {
    for (const auto& [name, rule] : rules_) {
      if (!grammar_.can_return(rule))
        fail("no arguments satisfy the schema of the tool {}. It must describe an object", name);
    }
  }

 private:
  Node pattern(std::string_view text, Node next) {
    for (std::size_t i = text.size(); i-- > 0;) {
      if (text[i] == '#') {
        next = grammar_.either(
            {grammar_.bytes('0', '9', next), grammar_.bytes('A', 'Z', next), grammar_.bytes('a', 'z', next)});
      } else {
        next = text[i] == '~' ? arguments_.blank(next) : grammar_.literal(text.substr(i, 1), next);
      }
    }
    return next;
  }

  Node any_pattern(const std::vector<std::string>& patterns, Node next) {
    const Node entry = grammar_.node();
    for (const std::string& text : patterns) grammar_.add_skip(entry, pattern(text, next));
    return entry;
  }

  Grammar& grammar_;
  ArgumentRules arguments_;
  Node name_;
  std::map<std::string, Node> rules_;
};

// The few spaces and line breaks that models write around their reasoning.
Grammar::Node gap_before(Grammar& grammar, Grammar::Node next) {
  constexpr int kLongestGap = 3;
  Grammar::Node node = next;
  for (int i = 0; i < kLongestGap; ++i) node = grammar.either({next, grammar.any_of(" \n", node)});
  return node;
}

// Beside an answer of a given shape, which may look like anything, only a mark at the start can tell a call apart.
void keep_unmistakable_openers(ToolFormat& format) {
  const auto is_text = [](const ToolFormat::Opener& opener) { return !begins_mark(opener.trigger.front()); };
  if (!std::ranges::all_of(format.openers, is_text)) std::erase_if(format.openers, is_text);
  for (ToolFormat::Opener& opener : format.openers) opener.is_only_at_start = true;
}

// From inside the reasoning. A call there would be lost, so none may begin.
Grammar::Node reasoning_before(Grammar& grammar, const ReplyPlan::Formats& formats, Grammar::Node answer) {
  std::vector<Trigger> triggers = {{.bytes = formats.reasoning->close, .next = answer}};
  for (std::size_t i = 0; formats.tools && i < formats.tools->openers.size(); ++i) {
    const std::string& trigger = formats.tools->openers[i].trigger;
    if (begins_mark(trigger.front())) triggers.push_back({.bytes = trigger});
  }
  return free_text(grammar, triggers, false);
}

}  // namespace

ReplyPlan::ReplyPlan(const Formats& formats, ReplyStart start, const GenerateOptions& options,
                     const ToolOptions& tools) {
  check_tools(tools, formats.tools.has_value());
  if (tools.tools.empty() && !has_shape(options)) return;
  const auto rules = std::make_shared<Grammar>();
  std::optional<AnswerShape> shape;
  if (has_shape(options)) shape.emplace(*rules, options);
  const bool must_call = tools.choice == ToolChoice::kRequired || !tools.only.empty();
  std::optional<CallRules> call_rules;
  if (!tools.tools.empty() && tools.choice != ToolChoice::kNone) {
    calls = formats.tools;
    if (shape && !must_call) keep_unmistakable_openers(*calls);
    call_rules.emplace(*rules, *calls, tools, *this);
  }

  const bool is_free = !shape && !must_call;
  Grammar::Node answer = rules->node();
  if (is_free) {
    std::vector<Trigger> triggers;
    for (const ToolFormat::Opener& opener : formats.tools->openers) {
      triggers.push_back({.bytes = opener.trigger,
                          .next = call_rules ? std::optional(call_rules->after(opener)) : std::nullopt,
                          .is_only_at_start = opener.is_only_at_start});
    }
    if (formats.reasoning) triggers.push_back({.bytes = formats.reasoning->open, .is_only_at_start = true});
    answer = free_text(*rules, triggers, true);
  } else {
    const bool opens_answer = formats.reasoning && start != ReplyStart::kInAnswer;
    if (!must_call)
      rules->add_skip(answer, rules->literal(opens_answer ? formats.reasoning->answer_open : "", shape->rule));
    for (std::size_t i = 0; calls && i < calls->openers.size(); ++i) {
      const Grammar::Node call = rules->literal(calls->openers[i].trigger, call_rules->after(calls->openers[i]));
      rules->add_skip(answer, must_call ? gap_before(*rules, call) : call);
    }
  }

  Grammar::Node reply = answer;
  keeps_blanks = shape && shape->may_begin_blank;
  if (formats.reasoning && start <= ReplyStart::kInReasoning) {
    reply = reasoning_before(*rules, formats, keeps_blanks ? answer : gap_before(*rules, answer));
    if (start == ReplyStart::kFresh) {
      const Grammar::Node open = rules->literal(formats.reasoning->open, reply);
      reply = rules->either({answer, is_free ? gap_before(*rules, open) : open});
    }
  }
  rules->finish(reply);
  if (shape) shape->check(*rules);
  if (call_rules) call_rules->check();
  grammar = rules;
}

}  // namespace strop
