#include "weights/policy.h"

#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/json.h"
#include "base/json_writer.h"
#include "text/text_file.h"

namespace strop {
namespace {

constexpr int kPolicyVersion = 1;

// In the order of TensorClass.
constexpr const char* kClassNames[kTensorClasses] = {
    "sliding_attention", "global_attention", "sliding_mlp", "global_mlp", "experts", "recurrent", "ple_projections",
    "ple_table",         "embedding",        "head",        "positions",  "gates",   "adapter"};
constexpr int kNamedClasses = static_cast<int>(TensorClass::kPositions);

// "attention" and "mlp" each stand for the sliding and the global class, and "mlp" for the experts too.
bool is_class_group(std::string_view key) { return key == "attention" || key == "mlp"; }

bool names_class(std::string_view key, int index) {
  const std::string_view name = kClassNames[index];
  return is_class_group(key) ? name.ends_with(key) || (key == "mlp" && name == "experts") : name == key;
}

bool is_class_key(std::string_view key) {
  return is_class_group(key) || std::find(kClassNames, kClassNames + kNamedClasses, key) != kClassNames + kNamedClasses;
}

std::string class_keys() {
  std::string keys = "attention, mlp";
  for (int index = 0; index < kNamedClasses; ++index) keys += fmt::format(", {}", kClassNames[index]);
  return keys;
}

// False for an unknown name. "exact" gives no format.
bool parse_format_name(std::string_view name, std::optional<WeightFormat>& out) {
  out.reset();
  for (const WeightFormat format : kIntegerFormats) {
    if (name == info(format).name) out = format;
    if (name == info(plain_format(format)).name) out = plain_format(format);
  }
  if (name == "f32") out = WeightFormat::kF32;
  return out || name == "exact";
}

bool pattern_matches(const std::string& pattern, const MatrixRole& matrix) {
  const auto matches = [&](const std::string& name) { return ::fnmatch(pattern.c_str(), name.c_str(), 0) == 0; };
  return matches(matrix.name) || (!matrix.tied_name.empty() && matches(matrix.tied_name));
}

}  // namespace

const char* to_string(TensorClass kind) { return kClassNames[static_cast<int>(kind)]; }

std::string weight_format_names() {
  std::string names = "exact";
  for (const WeightFormat format : kIntegerFormats) names += fmt::format(", {}", info(format).name);
  for (const WeightFormat format : kPlainFormats) names += fmt::format(", {}", info(format).name);
  return names + ", f32";
}

Policy::Policy(std::string_view weights, std::string_view kv) {
  if (without_spaces(weights).starts_with('{')) {
    read_document(Json::parse(weights, "the weights policy"));
  } else if (weights.ends_with(".json") || weights.ends_with(".JSON")) {
    const std::string path(weights);
    read_document(Json::parse(read_text(path), path));
  } else {
    read_list(weights);
  }
  if (!kv.empty()) kv_ = kv;
  this->kv();  // A bad setting is refused before any work is done.
}

Policy Policy::from_json(const Json& document) {
  Policy policy;
  policy.read_document(document);
  return policy;
}

void Policy::set_classes(std::string_view key, Choice choice) {
  for (int index = 0; index < kNamedClasses; ++index) {
    // A group gives way to its classes, in whichever order they come.
    if (names_class(key, index) && !(is_class_group(key) && classes_[index])) classes_[index] = choice;
  }
}

void Policy::read_list(std::string_view list) {
  for (std::size_t start = 0, end = 0; start <= list.size(); start = end + 1) {
    end = std::min(list.find(',', start), list.size());
    const std::string_view item = without_spaces(list.substr(start, end - start));
    const std::size_t equals = item.find('=');
    if (equals == std::string_view::npos) {
      if (start != 0) fail("weights: \"{}\" must be KEY=FORMAT; only the first entry may be a bare format", item);
      if (parse_format_name(item, default_.format)) continue;
      fail("unknown weights format \"{}\"; use one of {}, or a policy file that ends in .json", item,
           weight_format_names());
    }
    const std::string_view key = without_spaces(item.substr(0, equals));
    const std::string_view value = without_spaces(item.substr(equals + 1));
    if (key == "kv") {
      kv_ = value;
      continue;
    }
    const bool is_pattern = key.find_first_of(".*?[") != std::string_view::npos;
    if (!is_pattern && !is_class_key(key)) {
      fail("weights: unknown key \"{}\"; use one of {}, kv, or a pattern of matrix names such as layers.0.*", key,
           class_keys());
    }
    Choice choice;
    if (!parse_format_name(value, choice.format)) {
      fail("weights: {} is \"{}\"; use one of {}", key, value, weight_format_names());
    }
    if (is_pattern) overrides_.push_back({std::string(key), choice});
    set_classes(key, choice);
  }
}

void Policy::read_document(const Json& document) {
  const auto choice_in = [](const Json& value) {
    Choice choice;
    if (value.is_string() && parse_format_name(value.string(), choice.format)) return choice;
    value.reject(
        fmt::format("is {}; use one of {}", value.is_string() ? value.dump() : "not a string", weight_format_names()));
  };
  const auto read_override = [&](const Json& entry) {
    entry.for_each_member([](const std::string& key, const Json& value) {
      if (key != "match" && key != "format") value.reject("is not a key of an override; use match and format");
    });
    overrides_.push_back({entry["match"].string(), choice_in(entry["format"])});
  };
  const Json version = document["version"];
  if (!version.is_null() && version.integer() != kPolicyVersion) {
    version.reject(fmt::format("is {}, but this Strop reads version {}. Update Strop", version.dump(), kPolicyVersion));
  }
  document.for_each_member([&](const std::string& key, const Json& value) {
    if (key == "default") {
      default_ = choice_in(value);
    } else if (is_class_key(key)) {
      set_classes(key, choice_in(value));
    } else if (key == "overrides") {
      if (!value.is_array()) value.reject(R"(must be a list such as [{"match": "layers.0.*", "format": "q8"}])");
      for (const Json& entry : value.elements()) read_override(entry);
    } else if (key == "kv") {
      kv_ = value.string();
    } else if (key != "version") {
      value.reject(fmt::format("is not a key of a policy; use version, default, {}, overrides or kv", class_keys()));
    }
  });
}

Policy::Choice Policy::choose(const MatrixRole& matrix) const {
  if (is_never_quantized(matrix.kind)) return {};
  for (auto entry = overrides_.rbegin(); entry != overrides_.rend(); ++entry) {
    if (pattern_matches(entry->pattern, matrix)) return entry->choice;
  }
  if (const auto& own = classes_[static_cast<int>(matrix.kind)]) return *own;
  const auto& embedding = classes_[static_cast<int>(TensorClass::kEmbedding)];
  if (embedding && !matrix.tied_name.empty()) return *embedding;
  if (!default_.format || info(*default_.format).is_float()) return default_;
  const auto at_least = [&](WeightFormat least) {
    if (info(*default_.format).bits >= info(least).bits) return default_;
    return Choice{info(*default_.format).is_rotated() ? least : plain_format(least)};
  };
  // A final norm can have outliers so large that rounding the head's inputs to int8 loses more than all the weights do.
  if (matrix.kind == TensorClass::kHead && default_.format == WeightFormat::kQ8) return {WeightFormat::kQ8_0};
  switch (matrix.kind) {
    // At least q6: the head's error reaches the logits undamped, and a table's row is all that the model knows of a
    // token.
    case TensorClass::kHead:
    case TensorClass::kEmbedding:
    case TensorClass::kPleTable:
      return at_least(WeightFormat::kQ6);
    // They are small and thought to be fragile; Google's own quantised models keep them at 8 bits.
    case TensorClass::kPleProjections:
      return at_least(WeightFormat::kQ8);
    default:
      return default_;
  }
}

WeightFormat Policy::format(const MatrixRole& matrix, WeightFormat stored) const {
  const WeightFormat chosen = choose(matrix).format.value_or(stored);
  return matrix.kind == TensorClass::kPleTable ? plain_format(chosen) : chosen;
}

bool Policy::is_exact() const {
  const auto rounds = [](const Choice& choice) { return choice.format && !info(*choice.format).is_float(); };
  return !rounds(default_) && std::ranges::none_of(classes_, [&](const auto& own) { return own && rounds(*own); }) &&
         std::ranges::none_of(overrides_, rounds, &Override::choice);
}

void Policy::add_override(std::string pattern, WeightFormat format) {
  overrides_.push_back({std::move(pattern), info(format).is_float() ? Choice{} : Choice{format}});
}

void Policy::require_overrides_match(std::span<const MatrixRole> matrices) const {
  for (const Override& entry : overrides_) {
    const auto matches = [&](const MatrixRole& matrix) { return pattern_matches(entry.pattern, matrix); };
    if (std::ranges::any_of(matrices, matches)) continue;
    std::string examples;
    for (const MatrixRole& matrix : matrices) {
      if (matrix.layer <= 0) examples += fmt::format("{}, ", matrix.name);
    }
    fail("weights: the override \"{}\" matches no matrix of this model. Their names are {}and so on for each layer",
         entry.pattern, examples);
  }
}

std::string Policy::to_json() const {
  const auto name = [](const Choice& choice) { return choice.format ? info(*choice.format).name : "exact"; };
  Report file = Report::record().add("version", kPolicyVersion).add("default", name(default_));
  for (int index = 0; index < kNamedClasses; ++index) {
    if (const auto& own = classes_[index]) file.add(std::string(kClassNames[index]), name(*own));
  }
  Report overrides = Report::list();
  for (const Override& entry : overrides_) {
    overrides.push(Report::record().add("match", entry.pattern).add("format", name(entry.choice)));
  }
  if (!overrides_.empty()) file.add("overrides", overrides);
  if (!kv_.empty()) file.add("kv", kv_);
  return indented_json(file);
}

}  // namespace strop
