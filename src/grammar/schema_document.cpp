#include "grammar/schema_document.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/report.h"
#include "grammar/regex.h"

namespace strop {
namespace {

OrderedJson parse_schema(std::string_view text, const std::string& what) {
  if (text.size() > kMostSchemaBytes)
    fail("{} has {} bytes, and the most is {} MiB", what, text.size(), kMostSchemaBytes >> 20);
  return OrderedJson::parse(text, what);
}

std::optional<std::string> pointer_to(const OrderedJson* wanted, const OrderedJson& from) {
  if (&from == wanted) return "";
  for (std::size_t i = 0; i < from.items.size(); ++i) {
    if (const std::optional<std::string> rest = pointer_to(wanted, from.items[i]))
      return "/" + (from.keys.empty() ? std::to_string(i) : from.keys[i]) + *rest;
  }
  return std::nullopt;
}

std::string unescaped_step(std::string_view step) {
  std::string key;
  for (; !step.empty(); step.remove_prefix(1)) {
    unsigned char byte = step.front();
    if (step.starts_with("~0") || step.starts_with("~1")) {
      byte = step[1] == '0' ? '~' : '/';
      step.remove_prefix(1);
    } else if (byte == '%' && step.size() >= 3 && std::from_chars(&step[1], &step[1] + 2, byte, 16).ec == std::errc()) {
      step.remove_prefix(2);
    }
    key += static_cast<char>(byte);
  }
  return key;
}

}  // namespace

SchemaDocument::SchemaDocument(std::string_view text, SchemaOptions options, Effort& effort)
    : options_(std::move(options)), effort_(effort), root_(parse_schema(text, options_.what)) {}

SchemaDocument::Node SchemaDocument::member(Node object, std::string_view key) {
  constexpr std::size_t kFewKeys = 16;
  effort_.spend(1);
  if (object->keys.size() <= kFewKeys) return object->find(key);
  std::map<std::string_view, Node>& index = indexes_[object];
  for (std::size_t i = index.size(); i < object->keys.size(); ++i) index[object->keys[i]] = &object->items[i];
  const auto found = index.find(key);
  return found == index.end() ? nullptr : found->second;
}

SchemaDocument::Node SchemaDocument::keyword(Node schema, std::string_view name, OrderedJson::Kind kind) {
  constexpr const char* kKinds[] = {"null", "true or false", "a number", "a string", "a list", "an object"};
  const Node value = member(schema, name);
  if (value != nullptr && !value->is(kind))
    reject(schema, fmt::format("\"{}\" must be {}", name, kKinds[static_cast<int>(kind)]));
  return value;
}

std::optional<std::uint64_t> SchemaDocument::count(Node schema, std::string_view name) {
  const Node value = keyword(schema, name, OrderedJson::Kind::kNumber);
  if (value == nullptr) return std::nullopt;
  const double number = value->number();
  if (number < 0 || number != std::floor(number))
    reject(schema, fmt::format("\"{}\" must be a whole number, 0 or more", name));
  return static_cast<std::uint64_t>(std::min(number, 1e15));
}

SchemaDocument::Node SchemaDocument::referent(Node schema) {
  const Node reference = keyword(schema, "$ref", OrderedJson::Kind::kString);
  if (reference == nullptr) return nullptr;
  std::string_view rest = reference->text;
  effort_.spend(rest.size());
  if (rest != "#" && !rest.starts_with("#/")) {
    refuse(schema, "$ref", "only a pointer into the same schema, such as #/$defs/Name, is followed");
    return nullptr;
  }
  Node node = root();
  for (rest.remove_prefix(1); !rest.empty() && node != nullptr;) {
    const std::size_t end = std::min(rest.find('/', 1), rest.size());
    const std::string key = unescaped_step(rest.substr(1, end - 1));
    rest.remove_prefix(end);
    std::size_t index = node->items.size();
    std::from_chars(key.data(), key.data() + key.size(), index);
    node = node->is(OrderedJson::Kind::kArray) && index < node->items.size() ? &node->items[index] : member(node, key);
  }
  if (node == nullptr)
    reject(schema, fmt::format("\"$ref\" points to {:.200}, which is not there", printable(reference->text)));
  return node;
}

SharedLanguage SchemaDocument::pattern(Node schema, std::string_view name, const std::string& expression) {
  effort_.spend(expression.size());
  const auto [place, is_new] = patterns_.try_emplace(expression);
  try {
    if (is_new) place->second = std::make_shared<Language>(matching_anywhere(expression, effort_));
  } catch (const Effort::Exhausted& error) {
    reject(schema, fmt::format("with its \"{}\", {}", name, error.what()));
  } catch (const Error& error) {
    refuse(schema, name, error.what());
  }
  return place->second;
}

void SchemaDocument::reject(Node schema, std::string_view problem) const {
  fail("{}, at #{:.300}: {}", options_.what, printable(pointer_to(schema, root_).value_or("")), problem);
}

void SchemaDocument::refuse(Node schema, std::string_view name, std::string_view reason) const {
  if (!options_.is_strict) return;
  reject(schema,
         fmt::format("\"{}\" cannot be enforced{}{}. {}", name, reason.empty() ? "" : ": ", reason, options_.advice));
}

std::string canonical_json(const OrderedJson& value) {
  using Kind = OrderedJson::Kind;
  if (value.is(Kind::kNumber)) {
    // Doubles cannot tell large integers apart.
    const bool is_large_integer = value.text.size() > 15 && value.text.find_first_of(".eE") == std::string::npos;
    return is_large_integer ? value.text : fmt::format("{}", value.number() + 0.0);
  }
  if (!value.is(Kind::kArray) && !value.is(Kind::kObject)) return value.dump();
  std::vector<std::string> parts;
  for (std::size_t i = 0; i < value.items.size(); ++i)
    parts.push_back((value.is(Kind::kObject) ? json_quoted(value.keys[i]) : "") + canonical_json(value.items[i]));
  if (value.is(Kind::kObject)) std::ranges::sort(parts);
  std::string text(1, value.is(Kind::kObject) ? '{' : '[');
  for (const std::string& part : parts) text += part + ',';
  return text + ')';
}

}  // namespace strop
