#include "tokenizer/step_config.h"

#include <fmt/format.h>

#include "text/utf8.h"

namespace strop {
namespace {

constexpr std::size_t kMaxSteps = 256;
constexpr std::size_t kMaxInsertion = 256;

void collect_steps(const Json& step, std::string_view list_key, std::vector<Json>& steps) {
  if (step["type"].string() != "Sequence") {
    steps.push_back(step);
    return;
  }
  for (const Json& inner : step[list_key].elements()) collect_steps(inner, list_key, steps);
}

}  // namespace

std::vector<Json> read_steps(const Json& section, std::string_view list_key) {
  std::vector<Json> steps;
  if (!section.is_null()) collect_steps(section, list_key, steps);
  if (steps.size() > kMaxSteps) section.reject(fmt::format("has {} steps; the limit is {}", steps.size(), kMaxSteps));
  return steps;
}

void refuse_choice(const Json& name, std::string_view supported) {
  name.reject(fmt::format("is {:.80}, which is not supported. Supported: {}", name.dump(), supported));
}

std::string read_character(const Json& value) {
  const std::string& text = value.string();
  if (text.empty() || char_size(text[0]) != text.size()) value.reject("must be a single character");
  return text;
}

std::string read_insertion(const Json& value) {
  if (value.string().size() > kMaxInsertion) value.reject(fmt::format("must be at most {} bytes", kMaxInsertion));
  return value.string();
}

PrependScheme read_prepend_scheme(const Json& metaspace) {
  // Older files have only add_prefix_space.
  if (!metaspace["add_prefix_space"].boolean_or(true)) return PrependScheme::kNever;
  const std::string scheme = metaspace["prepend_scheme"].string_or("always");
  if (scheme == "always") return PrependScheme::kAlways;
  if (scheme == "first") return PrependScheme::kFirst;
  if (scheme == "never") return PrependScheme::kNever;
  refuse_choice(metaspace["prepend_scheme"], "always, first, never");
}

}  // namespace strop
