#include "chat/tools.h"

#include <algorithm>
#include <random>
#include <set>

#include "base/error.h"
#include "base/ordered_json.h"
#include "base/report.h"
#include "chat/reply_formats.h"
#include "text/utf8.h"

namespace strop {
namespace {

constexpr std::size_t kLongestToolName = 128;

Tool read_tool(const OrderedJson& entry, std::size_t index) {
  using Kind = OrderedJson::Kind;
  const OrderedJson* type = entry.find("type");
  // Anthropic calls a function of the client's "custom". OpenAI's custom tools take free text, and have no schema.
  const bool is_anthropics = type != nullptr && type->text == "custom" && entry.find("input_schema") != nullptr;
  if (type != nullptr && !type->is(Kind::kNull) && type->text != "function" && !is_anthropics)
    fail("tools[{}] is of type {:.60}, but only functions are supported", index, printable(type->dump()));
  const OrderedJson* wrapped = entry.find("function");
  const auto member = [&](std::string_view key, Kind kind, std::string_view what) -> const OrderedJson* {
    const OrderedJson* value = (wrapped != nullptr ? *wrapped : entry).find(key);
    if (value == nullptr || value->is(Kind::kNull)) return nullptr;
    if (!value->is(kind)) fail("the {} of tools[{}] must be {}", key, index, what);
    return value;
  };
  const OrderedJson* name = member("name", Kind::kString, "a string");
  if (name == nullptr)
    fail(R"(tools[{}] has no name. A tool is like {{"name": ..., "description": ..., "parameters": SCHEMA}})", index);
  Tool tool{.name = name->text};
  if (const OrderedJson* text = member("description", Kind::kString, "a string")) tool.description = text->text;
  for (const char* key : {"input_schema", "parameters"}) {
    const OrderedJson* schema = member(key, Kind::kObject, "a JSON Schema");
    if (schema != nullptr && !schema->keys.empty()) tool.parameters = schema->dump();
  }
  if (const OrderedJson* strict = member("strict", Kind::kBoolean, "true or false")) tool.is_strict = strict->is_true();
  return tool;
}

}  // namespace

std::vector<Tool> tools_from_json(std::string_view list) {
  const OrderedJson entries = OrderedJson::parse(list, "the list of tools");
  if (!entries.is(OrderedJson::Kind::kArray)) fail("tools must be a list");
  std::vector<Tool> tools;
  for (const OrderedJson& entry : entries.items) tools.push_back(read_tool(entry, tools.size()));
  return tools;
}

void check_tools(const ToolOptions& options, bool has_format) {
  if (!options.tools.empty() && !has_format) {
    fail(
        "this model cannot use tools: its chat template has no known format for calls ({}). Leave the tools out, or "
        "use a model that was trained for them",
        tool_format_names());
  }
  if (options.tools.size() > kMostTools)
    fail("there are {} tools, and the most is {}", options.tools.size(), kMostTools);
  std::set<std::string_view> names;
  for (const Tool& tool : options.tools) {
    if (tool.name.empty() || tool.name.size() > kLongestToolName ||
        !std::ranges::all_of(tool.name, is_tool_name_character)) {
      fail(R"(a tool's name must have 1 to {} of the characters A-Z, a-z, 0-9, "_", "-", "." and ":", found "{:.140}")",
           kLongestToolName, printable(tool.name));
    }
    if (!names.insert(tool.name).second) fail("two tools are named {}", tool.name);
    if (!is_utf8(tool.description)) fail("the description of the tool {} is not UTF-8", tool.name);
  }
  if (!options.only.empty() && !names.contains(options.only))
    fail("tool_choice names \"{:.140}\", which is not among the tools", printable(options.only));
  if (!options.only.empty() && options.choice == ToolChoice::kNone)
    fail("tool_choice both names a tool and forbids calls");
  if (options.choice == ToolChoice::kRequired && names.empty())
    fail("tool_choice requires a call, but there are no tools");
}

std::string_view parameters_of(const Tool& tool) {
  if (tool.parameters.empty()) return R"({"type": "object", "properties": {}})";
  return tool.parameters;
}

std::string tools_json(std::span<const Tool> tools) {
  std::string list = "[";
  for (const Tool& tool : tools) {
    const OrderedJson schema = OrderedJson::parse(parameters_of(tool), "the schema of the tool " + tool.name);
    list +=
        fmt::format(R"({}{{"type":"function","function":{{"name":{},"description":{},"parameters":{}}}}})",
                    list.size() > 1 ? "," : "", json_quoted(tool.name), json_quoted(tool.description), schema.dump());
  }
  return list + "]";
}

std::string fresh_call_id() {
  std::random_device random;
  return fmt::format("call_{:08x}{:08x}{:08x}", random(), random(), random());
}

}  // namespace strop
