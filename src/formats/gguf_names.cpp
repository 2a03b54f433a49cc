#include "formats/gguf_names.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/report.h"

namespace strop {
namespace {

constexpr std::string_view kGgufEnding = ".gguf";

std::string in_lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return text;
}

// Vision towers, importance matrices and draft heads are published in the same container.
bool is_gguf_model(const std::string& path) {
  const std::string name = in_lower_case(path.substr(path.rfind('/') + 1));
  const std::optional<GgufPart> part = GgufPart::of(name);
  return name.ends_with(kGgufEnding) && (!part || part->number == 1) && name.find("mmproj") == std::string::npos &&
         !name.starts_with("imatrix") && !name.ends_with("imatrix.gguf") && !name.starts_with("mtp-") &&
         !name.starts_with('.');
}

// Of several matches the shortest wins if the others only lengthen its tag, as "UD-Q4_K_M" does.
std::vector<std::string> gguf_models_tagged(const std::vector<std::string>& models, const std::string& tag) {
  std::vector<std::pair<std::string, std::string>> matches;  // what precedes the tag, and the name
  for (const std::string& name : models) {
    const std::optional<GgufPart> part = GgufPart::of(name);
    const std::string stem = "/" + in_lower_case(part ? part->stem : name.substr(0, name.size() - kGgufEnding.size()));
    if (stem.size() <= tag.size() || !stem.ends_with(in_lower_case(tag))) continue;
    const std::string lead = stem.substr(0, stem.size() - tag.size());
    if (std::string_view("-._/").find(lead.back()) != std::string_view::npos) matches.emplace_back(lead, name);
  }
  std::ranges::sort(matches);
  std::vector<std::string> names;
  for (const auto& [lead, name] : matches) {
    if (lead == matches.front().first || !lead.starts_with(matches.front().first)) names.push_back(name);
  }
  return names;
}

std::string list_of_files(const std::vector<std::string>& names) {
  constexpr std::size_t kMostShown = 40;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kMostShown); ++i)
    text += (i == 0 ? "" : ", ") + printable(names[i]);
  return names.size() > kMostShown ? text + ", ..." : text;
}

}  // namespace

std::optional<GgufPart> GgufPart::of(std::string_view name) {
  constexpr std::string_view kForm = "-#####-of-#####.gguf";
  if (name.size() < kForm.size()) return std::nullopt;
  const std::string tail(name.substr(name.size() - kForm.size()));
  const auto fits = [](unsigned char wanted, unsigned char found) {
    return wanted == '#' ? std::isdigit(found) != 0 : wanted == found;
  };
  if (!std::ranges::equal(kForm, tail, fits)) return std::nullopt;
  GgufPart part{.stem = std::string(name.substr(0, name.size() - kForm.size())),
                .number = std::stoi(tail.substr(1, 5)),
                .count = std::stoi(tail.substr(10, 5))};
  return part.number >= 1 && part.number <= part.count ? std::optional(part) : std::nullopt;
}

std::string GgufPart::sibling(int other) const { return fmt::format("{}-{:05}-of-{:05}.gguf", stem, other, count); }

std::vector<std::string> gguf_parts(const std::string& name) {
  const std::optional<GgufPart> part = GgufPart::of(name);
  if (!part) return {name};
  std::vector<std::string> names(part->count);
  for (int i = 0; i < part->count; ++i) names[i] = part->sibling(i + 1);
  return names;
}

bool has_only_gguf(const std::vector<std::string>& names) {
  return std::ranges::any_of(names, is_gguf_model) &&
         std::ranges::none_of(names, [](const std::string& name) { return name.ends_with(".safetensors"); });
}

std::string choose_gguf(const std::vector<std::string>& names, const std::string& tag, const std::string& where) {
  if (tag.ends_with(kGgufEnding) && std::ranges::count(names, tag) > 0) return gguf_parts(tag).front();
  std::vector<std::string> models;
  std::ranges::copy_if(names, std::back_inserter(models), is_gguf_model);
  if (models.empty()) fail("{}: it has no GGUF file of a model. Leave out \":{}\"", where, printable(tag));
  if (tag.empty() && models.size() == 1) return models.front();
  const std::vector<std::string> matches = gguf_models_tagged(models, tag.empty() ? "Q4_K_M" : tag);
  if (matches.size() == 1) return matches.front();
  const std::string problem = tag.empty()       ? "it has several GGUF files"
                              : matches.empty() ? fmt::format("it has no GGUF file for \"{}\"", printable(tag))
                                                : fmt::format("several GGUF files match \"{}\"", printable(tag));
  fail("{}: {}. Put a colon and one of these names, or the end of one, after it: {}", where, problem,
       list_of_files(tag.empty() || matches.empty() ? models : matches));
}

}  // namespace strop
