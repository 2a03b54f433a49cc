#include <span>
#include <unordered_map>

#include "base/error.h"
#include "jinja/builtins.h"
#include "jinja/printing.h"
#include "jinja/syntax.h"

namespace strop::jinja {
namespace {

struct Scope {
  std::shared_ptr<Scope> parent;
  std::unordered_map<std::string_view, Value> variables;
};

enum class Flow { kOnward, kBreak, kContinue };

class Renderer {
 public:
  explicit Renderer(int& line) : line_(line) {}
  Renderer(const Renderer&) = delete;
  Renderer& operator=(const Renderer&) = delete;
  // Namespaces can form cycles, and chains too long to free by recursion.
  ~Renderer() {
    for (const Value& space : namespaces_) space.members().clear();
  }

  MixedText run(const Node& body, const Members& variables) {
    scope_->variables["namespace"] = Value::function(
        [this](Call& call) { return namespaces_.emplace_back(Value::dict(members_from(call), Type::kNamespace)); });
    for (const auto& [name, value] : variables) scope_->variables[name.as_string()] = value;
    execute(body);
    return std::move(out_);
  }

 private:
  // An Error ends the rendering, so nothing needs restoring after one.
  template <class Work>
  auto inside(std::shared_ptr<Scope> parent, const Work& work) {
    const auto outer = std::exchange(scope_, std::make_shared<Scope>(Scope{std::move(parent), {}}));
    auto result = work();
    scope_ = outer;
    return result;
  }

  Flow execute(const Node& node) {
    const Descent descent(depth_, kMaxCallDepth);
    const std::vector<Node>& parts = node.children;
    spend_steps(1);
    switch (node.kind) {
      case Syntax::kBody:
        for (const Node& statement : parts) {
          if (const Flow flow = execute(statement); flow != Flow::kOnward) return flow;
        }
        break;
      case Syntax::kPrint:
        append(out_, to_text(evaluate(parts[0])));
        break;
      case Syntax::kIf:
        for (std::size_t i = 0; i < parts.size(); i += 2) {
          if (evaluate(parts[i]).is_true()) return execute(parts[i + 1]);
        }
        break;
      case Syntax::kFor:
        return run_loop(parts);
      case Syntax::kSet:
        assign(parts[0], evaluate(parts[1]));
        break;
      case Syntax::kMacro:
        // Weakly, because the scope holds the macro.
        scope_->variables[node.name] = Value::function(
            [this, &node, home = std::weak_ptr(scope_)](Call& call) { return call_macro(node, home.lock(), call); });
        break;
      default:
        return node.kind == Syntax::kBreak ? Flow::kBreak : Flow::kContinue;
    }
    return Flow::kOnward;
  }

  Flow run_loop(const std::vector<Node>& parts) {
    Items items = evaluate(parts[1]).iterate();
    if (parts[2].kind != Syntax::kAbsent) {
      std::erase_if(items, [&](const Value& item) {
        return inside(scope_, [&] {
          assign(parts[0], item);
          return !evaluate(parts[2]).is_true();
        });
      });
    }
    const Value loop = Value::sequence(Type::kLoop, std::move(items));
    // In Jinja, `else` runs unless some pass reaches the end of the body.
    bool completed_a_pass = false;
    for (std::size_t index = 0; index < loop.items().size(); ++index) {
      loop.cursor() = index;
      const Flow flow = inside(scope_, [&] {
        scope_->variables["loop"] = loop;
        assign(parts[0], loop.items()[index]);
        return execute(parts[3]);
      });
      if (flow == Flow::kBreak) break;
      completed_a_pass = completed_a_pass || flow == Flow::kOnward;
    }
    return completed_a_pass ? Flow::kOnward : inside(scope_, [&] { return execute(parts[4]); });
  }

  void assign(const Node& target, const Value& value) {
    spend_steps(1);
    if (target.kind == Syntax::kName) {
      scope_->variables[target.name] = value;
    } else if (target.kind == Syntax::kAttribute) {
      const Value space = evaluate(target.children[0]);
      if (!space.is(Type::kNamespace)) space.reject("a namespace");
      set_member(space.members(), target.value, value);
    } else {
      const Items items = value.iterate();
      if (items.size() != target.children.size())
        fail("expected {} values, found {}", target.children.size(), items.size());
      for (std::size_t i = 0; i < items.size(); ++i) assign(target.children[i], items[i]);
    }
  }

  Value capture(const Node& body) {
    MixedText outer = std::exchange(out_, {});
    execute(body);
    return Value::string(std::exchange(out_, std::move(outer)));
  }

  Value call_macro(const Node& macro, std::shared_ptr<Scope> home, Call& call) {
    if (!home) fail("calling the macro '{}' outside the block that defines it is not supported", macro.name);
    return inside(std::move(home), [&] {
      for (const Node& parameter : std::span(macro.children).subspan(1)) {
        const std::optional<Value> given = call.take(parameter.name);
        const Value value = given ? *given : evaluate(parameter.children[0]);
        scope_->variables[parameter.name] = value;
      }
      return capture(macro.children[0]);
    });
  }

  Value look_up(const std::string& name) const {
    for (const Scope* scope = scope_.get(); scope != nullptr; scope = scope->parent.get()) {
      if (const auto found = scope->variables.find(name); found != scope->variables.end()) return found->second;
      spend_steps(1);
    }
    return find_function(name);
  }

  Call arguments_of(const Node& node) {
    Call call;
    for (const Node& argument : std::span(node.children).subspan(1)) {
      if (argument.kind != Syntax::kKeyword) {
        call.positional.push_back(evaluate(argument));
      } else if (argument.name == "*") {
        const Items items = evaluate(argument.children[0]).iterate();
        spend_bytes(sizeof(Value) * items.size());
        call.positional.insert(call.positional.end(), items.begin(), items.end());
      } else if (argument.name == "**") {
        for (const Value& pair : pairs_of(evaluate(argument.children[0]))) {
          call.named.emplace_back(Value::string(pair.items()[0].as_text()), pair.items()[1]);
        }
      } else {
        call.named.emplace_back(argument.value, evaluate(argument.children[0]));
      }
    }
    return call;
  }

  Value call(const Node& node, const Value& callee) {
    Call arguments = arguments_of(node);
    line_ = node.line;
    Value result =
        callee.is(Type::kMethod) ? call_method(callee.items()[0], callee.name(), arguments) : callee.invoke(arguments);
    arguments.finish(node.children[0].name);
    return result;
  }

  Value compare_chain(const Node& node, Value left) {
    for (const Node& link : std::span(node.children).subspan(1)) {
      Value right = evaluate(link.children[0]);
      if (!compare(link.name, left, right)) return Value::boolean(false);
      left = std::move(right);
    }
    return Value::boolean(true);
  }

  // Nodes that need the values of all their children, in order.
  Value combine(const Node& node) {
    Items values;
    for (const Node& part : node.children) values.push_back(evaluate(part));
    line_ = node.line;
    if (node.kind == Syntax::kItem) return get_item(values[0], values[1]);
    if (node.kind == Syntax::kSlice) return get_slice(values[0], values[1], values[2], values[3]);
    if (node.kind == Syntax::kBinary) return apply_operator(node.name, values[0], values[1]);
    if (node.kind != Syntax::kDict)
      return Value::sequence(node.kind == Syntax::kList ? Type::kList : Type::kTuple, std::move(values));
    Members members;
    for (std::size_t i = 0; i < values.size(); i += 2) set_member(members, values[i], values[i + 1]);
    return Value::dict(std::move(members));
  }

  // Nodes that start from the value of their first child.
  Value derive(const Node& node) {
    Value first = evaluate(node.children[0]);
    line_ = node.line;
    switch (node.kind) {
      case Syntax::kAttribute:
        return get_attribute(first, node.value);
      case Syntax::kCall:
        return call(node, first);
      case Syntax::kFilter:
        return apply_filter(node.name, first, arguments_of(node));
      case Syntax::kTest:
        return Value::boolean(apply_test(node.name, first, arguments_of(node)));
      case Syntax::kNot:
        return Value::boolean(!first.is_true());
      case Syntax::kSign:
        if (!first.is_number()) first.reject("a number");
        return apply_operator("*", first, Value::integer(node.name == "-" ? -1 : 1));
      case Syntax::kComparison:
        return compare_chain(node, first);
      case Syntax::kConditional:
        return evaluate(node.children[first.is_true() ? 1 : 2]);
      default:
        return first.is_true() == (node.kind == Syntax::kAnd) ? evaluate(node.children[1]) : first;
    }
  }

  Value evaluate(const Node& node) {
    if (node.kind == Syntax::kAbsent) return {};
    const Descent descent(depth_, kMaxCallDepth);
    line_ = node.line;
    spend_steps(1);
    switch (node.kind) {
      case Syntax::kLiteral:
        return node.value;
      case Syntax::kName:
        return look_up(node.name);
      case Syntax::kCapture:
        return inside(scope_, [&] { return capture(node.children[0]); });
      case Syntax::kList:
      case Syntax::kTuple:
      case Syntax::kDict:
      case Syntax::kItem:
      case Syntax::kSlice:
      case Syntax::kBinary:
        return combine(node);
      default:
        return derive(node);
    }
  }

  int& line_;
  int depth_ = 0;
  Items namespaces_;
  std::shared_ptr<Scope> scope_ = std::make_shared<Scope>();
  MixedText out_;
};

}  // namespace

MixedText render(const Node& body, const Members& variables, int& line) { return Renderer(line).run(body, variables); }

}  // namespace strop::jinja
