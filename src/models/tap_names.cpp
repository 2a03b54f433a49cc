#include "models/tap_names.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <utility>

#include "base/error.h"

namespace strop {
namespace {

// The layer is the first part of a name that is a number.
std::size_t layer_offset(const std::string& name) { return name.find_first_of("0123456789", name.find('.')); }

// kAbsent outside the blocks.
int layer_of(const Tap& tap) {
  const std::size_t first = layer_offset(tap.name);
  return first == std::string::npos ? kAbsent : std::stoi(tap.name.substr(first));
}

std::string pattern_of(const Tap& tap) {
  const std::size_t first = layer_offset(tap.name);
  if (first == std::string::npos) return tap.name;
  return std::string(tap.name).replace(first, tap.name.find('.', first) - first, "*");
}

// transformers reaches the same blocks through one or more of these, depending on the class that was loaded.
std::size_t wrapper_length(std::string_view name) {
  for (const std::string_view wrapper :
       {"model.", "transformer.", "language_model.", "bert.", "roberta.", "gpt_neox."}) {
    if (name.starts_with(wrapper)) return wrapper.size() + wrapper_length(name.substr(wrapper.size()));
  }
  return 0;
}

// The edits that turn `given` into `name`, where adding a letter counts as `insertion` of them.
int edits_between(std::string_view given, std::string_view name, int insertion) {
  std::vector<int> row(name.size() + 1);
  for (std::size_t i = 1; i < row.size(); ++i) row[i] = row[i - 1] + insertion;
  for (const char letter : given) {
    int diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      const int best = std::min({row[i] + 1, row[i - 1] + insertion, diagonal + (letter == name[i - 1] ? 0 : 1)});
      diagonal = std::exchange(row[i], best);
    }
  }
  return row.back();
}

[[noreturn]] void reject_tap(const ModelGraph& model, const std::string& name, std::string_view bare) {
  constexpr std::size_t kOffered = 3;
  const bool one_layer =
      bare.find_first_of("0123456789") != std::string_view::npos && bare.find('*') == std::string::npos;
  std::set<std::tuple<int, int, std::string>> ranked;
  for (const Tap& tap : model.taps) {
    const std::string candidate = one_layer ? tap.name : pattern_of(tap);
    // People mostly leave parts of a name out.
    ranked.emplace(edits_between(bare, candidate, 0), edits_between(bare, candidate, 1), candidate);
  }
  std::string nearest;
  for (std::size_t i = 0; i < kOffered && !ranked.empty(); ++i) {
    nearest += (i == 0 ? "" : ", ") + std::get<std::string>(ranked.extract(ranked.begin()).value());
  }
  fail("the model has no tap \"{}\". The nearest are {}; `strop inspect` lists them all", name, nearest);
}

}  // namespace

std::vector<Tap> resolve_taps(const ModelGraph& model, std::span<const std::string> names) {
  constexpr std::size_t kLongestName = 200;
  if (names.empty()) fail("no tap is named. Give one, such as {}", model.taps.at(0).name);
  std::vector<Tap> chosen;
  std::set<std::string> seen;
  for (const std::string& name : names) {
    if (name.size() > kLongestName) fail("a tap's name has {} bytes; `strop inspect` lists the taps", name.size());
    const std::string wrapper = name.substr(0, wrapper_length(name));
    const std::string bare = name.substr(wrapper.size());
    const bool every_layer = bare.find('*') != std::string::npos;
    bool known = false;
    for (const Tap& tap : model.taps) {
      if (bare != (every_layer ? pattern_of(tap) : tap.name)) continue;
      known = true;
      if (seen.insert(wrapper + tap.name).second) chosen.emplace_back(tap).name.insert(0, wrapper);
    }
    if (!known) reject_tap(model, name, bare);
  }
  return chosen;
}

void require_fixed_widths(const ModelGraph& model, std::span<const Tap> taps) {
  for (const Tap& tap : taps) {
    if (!model.graph.values[tap.value].per_key) continue;
    fail(
        "{} has a column for each key, and a store's rows have one width. Get it from model.activations, or capture "
        "the queries and keys",
        tap.name);
  }
}

std::vector<TapFamily> tap_families(const ModelGraph& model) {
  const auto width_of = [&](const Tap& tap) { return model.graph.values[tap.value].width; };
  std::map<std::pair<std::string, int>, std::set<int>> layers_of;
  for (const Tap& tap : model.taps) layers_of[{pattern_of(tap), width_of(tap)}].insert(layer_of(tap));
  std::vector<TapFamily> families;
  std::map<std::pair<int, ValueId>, std::size_t> family_of;
  for (const Tap& tap : model.taps) {
    const std::string pattern = pattern_of(tap);
    const int layer = layer_of(tap);
    const int width = width_of(tap);
    // In a hybrid model, a module may give a tap's value in only some of its layers.
    if (const auto named = family_of.find({layer, tap.value});
        tap.alias && named != family_of.end() &&
        layers_of[{families[named->second].pattern, width}] == layers_of[{pattern, width}]) {
      std::vector<std::string>& aliases = families[named->second].aliases;
      if (std::ranges::find(aliases, pattern) == aliases.end()) aliases.push_back(pattern);
      continue;
    }
    auto family =
        std::ranges::find_if(families, [&](const TapFamily& f) { return f.pattern == pattern && f.width == width; });
    if (family == families.end())
      family = families.insert(family,
                               {.pattern = pattern, .width = width, .per_key = model.graph.values[tap.value].per_key});
    if (layer != kAbsent) family->layers.push_back(layer);
    family_of[{layer, tap.value}] = family - families.begin();
  }
  return families;
}

}  // namespace strop
