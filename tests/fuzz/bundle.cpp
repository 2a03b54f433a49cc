#include "fuzz/bundle.h"

#include <algorithm>

namespace strop::fuzz {

Bundle Bundle::parse(std::string_view text) {
  const auto take_until = [&](std::string_view end) {
    const std::string_view taken = text.substr(0, text.find(end));
    text.remove_prefix(std::min(taken.size() + end.size(), text.size()));
    return std::string(taken);
  };
  if (text.ends_with('\n')) text.remove_suffix(1);
  take_until("=== ");
  Bundle bundle;
  while (!text.empty()) bundle.sections.push_back({take_until("\n"), take_until("\n=== ")});
  return bundle;
}

std::string Bundle::text() const {
  std::string result;
  for (const auto& [name, content] : sections) result.append("=== ").append(name).append("\n").append(content) += '\n';
  return result;
}

const std::string* Bundle::find(std::string_view name) const {
  for (const Section& section : sections) {
    if (section.name == name) return &section.content;
  }
  return nullptr;
}

std::string Bundle::get(std::string_view name, std::string_view fallback) const {
  const std::string* content = find(name);
  return content == nullptr ? std::string(fallback) : *content;
}

}  // namespace strop::fuzz
