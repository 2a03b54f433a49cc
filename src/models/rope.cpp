#include "models/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <utility>

#include "base/error.h"
#include "models/config.h"

namespace strop {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Json first_given(const Json& preferred, const Json& other) { return preferred.is_null() ? other : preferred; }

double required(const Json& value) { return positive_number(value, value.number()); }

// Moves a frequency from its own value (share 0) to the one for a context `factor` times as long (share 1).
float stretch(float frequency, double factor, double share) {
  share = std::clamp(share, 0.0, 1.0);
  return static_cast<float>(frequency * (1 - share) + frequency / factor * share);
}

void scale_llama3(const Json& settings, int trained_length, Rope& rope) {
  const double factor = required(settings["factor"]);
  const double low = required(settings["low_freq_factor"]);
  const double high = required(settings["high_freq_factor"]);
  for (float& frequency : rope.frequencies) {
    const double turns = trained_length * static_cast<double>(frequency) / kTurn;
    frequency = stretch(frequency, factor, turns < low ? 1 : turns >= high ? 0 : (high - turns) / (high - low));
  }
}

void scale_yarn(const Json& settings, double theta, int trained_length, Rope& rope) {
  const double factor = positive_number(settings["factor"], static_cast<double>(rope.context_length) / trained_length);
  const auto head_size = static_cast<double>(2 * rope.frequencies.size());
  // The index of the pair that makes this many turns over the trained length.
  const auto pair_with = [&](const Json& turns, double fallback) {
    const double count = turns.number_or(0) == 0 ? fallback : required(turns);
    return head_size * std::log(trained_length / (count * kTurn)) / (2 * std::log(theta));
  };
  double first = pair_with(settings["beta_fast"], 32);
  double last = pair_with(settings["beta_slow"], 1);
  if (settings["truncate"].boolean_or(true)) {
    first = std::floor(first);
    last = std::ceil(last);
  }
  first = std::max(first, 0.0);
  last = std::min(last, head_size - 1);
  for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
    const double share = (static_cast<double>(i) - first) / (last == first ? 0.001 : last - first);
    rope.frequencies[i] = stretch(rope.frequencies[i], factor, share);
  }

  const auto magnitude = [&](double weight) { return factor <= 1 ? 1 : 0.1 * weight * std::log(factor) + 1; };
  const double above = settings["mscale"].number_or(0);
  const double below = settings["mscale_all_dim"].number_or(0);
  const double implied = above != 0 && below != 0 ? magnitude(above) / magnitude(below) : magnitude(1);
  rope.scale = static_cast<float>(positive_number(settings["attention_factor"], implied));
  // Qwen's instructions turn YaRN on and leave max_position_embeddings as it was.
  const auto stretched = static_cast<int>(std::min<double>(trained_length * factor, kMaxDimension));
  rope.context_length = std::max(rope.context_length, stretched);
}

std::vector<float> divided(std::vector<float> frequencies, const Json& factors) {
  if (factors.size() != frequencies.size())
    factors.reject(fmt::format("has {} entries, but RoPE turns {} pairs", factors.size(), frequencies.size()));
  for (std::size_t i = 0; i < frequencies.size(); ++i) frequencies[i] /= static_cast<float>(required(factors.at(i)));
  return frequencies;
}

// transformers picks a set of frequencies by each call's length, so a token's result depends on what follows it. Here
// the context that the model is loaded with picks one.
void scale_longrope(const Json& settings, int trained_length, Rope& rope) {
  for (const char* key : {"short_mscale", "long_mscale"}) require_default(settings[key], "null");
  const double factor = positive_number(settings["factor"], static_cast<double>(rope.context_length) / trained_length);
  const double implied = factor <= 1 ? 1 : std::sqrt(1 + std::log(factor) / std::log(trained_length));
  rope.scale = static_cast<float>(positive_number(settings["attention_factor"], implied));
  rope.long_frequencies = divided(rope.frequencies, settings["long_factor"]);
  rope.frequencies = divided(rope.frequencies, settings["short_factor"]);
  rope.long_context_length = std::exchange(rope.context_length, std::min(rope.context_length, trained_length));
}

Json rope_type(const Json& settings) { return first_given(settings["rope_type"], settings["type"]); }

Rope unscaled_rope(double theta, int head_size, int max_positions) {
  Rope rope{.context_length = max_positions};
  // In fp32 steps, as the models were trained: an error here is multiplied by the position.
  for (int i = 0; i < head_size; i += 2) {
    rope.frequencies.push_back(
        1 / std::pow(static_cast<float>(theta), static_cast<float>(i) / static_cast<float>(head_size)));
  }
  return rope;
}

int rotated_width(const Json& partial, double default_share, int head_size) {
  if (default_share == 0) {
    if (partial.number_or(1) != 1) partial.reject("must be 1: this architecture and RoPE type rotate whole heads");
    return head_size;
  }
  const double share = partial.number_or(default_share);
  const int width = share > 0 && share <= 1 ? static_cast<int>(head_size * share) : 0;
  if (width == 0 || width % 2 != 0)
    partial.reject(fmt::format("is {}, but must take an even number of a head's {} dimensions", share, head_size));
  return width;
}

// `config` may hold two keys that `settings` lack.
Rope scaled_rope(const Json& config, const Json& settings, const RopeDefaults& defaults, double theta, int head_size,
                 int max_positions) {
  const Json partial = first_given(settings["partial_rotary_factor"], config[defaults.share_key]);
  Rope rope = unscaled_rope(theta, rotated_width(partial, defaults.share, head_size), max_positions);
  const char* trained_key = "original_max_position_embeddings";
  const int trained_length = defaults.trained_length != 0
                                 ? dimension(config[trained_key], defaults.trained_length)
                                 : dimension(first_given(config[trained_key], settings[trained_key]), max_positions);
  const Json type = rope_type(settings);
  const std::string name = type.string_or("default");
  if (name == "linear") {
    const double factor = required(settings["factor"]);
    for (float& frequency : rope.frequencies) frequency = stretch(frequency, factor, 1);
  } else if (name == "llama3") {
    scale_llama3(settings, trained_length, rope);
  } else if (name == "longrope" || (defaults.yarn_is_longrope && (name == "su" || name == "yarn"))) {
    scale_longrope(settings, trained_length, rope);
  } else if (name == "yarn") {
    scale_yarn(settings, theta, trained_length, rope);
  } else if (name == "dynamic") {
    // The frequencies change only past max_position_embeddings, and there the context ends.
    required(settings["factor"]);
  } else if (name != "default") {
    type.reject(fmt::format(
        "is \"{}\"; the RoPE types that Strop runs are default, linear, dynamic, llama3, yarn and longrope, and in "
        "Gemma proportional",
        name));
  }
  return rope;
}

}  // namespace

Rope read_rope(const Json& config, int head_size, int max_positions, const RopeDefaults& defaults) {
  const Json scaling = config["rope_scaling"];
  Json settings = scaling.is_null() || scaling.dump() == "{}" ? config["rope_parameters"] : scaling;
  if (settings.is_null()) settings = Json::parse(defaults.settings, "transformers' defaults");
  if (settings.contains("full_attention") || settings.contains("sliding_attention")) {
    settings.reject("differs by layer type, which this architecture does not support");
  }
  const double theta = positive_number(first_given(settings["rope_theta"], config[defaults.theta_key]), defaults.theta);
  return scaled_rope(config, settings, defaults, theta, head_size, max_positions);
}

Rope read_layer_rope(const Json& settings, double theta, int head_size, int max_positions) {
  const Json type = rope_type(settings);
  if (type.string_or("") == "longrope") type.reject("is longrope, which cannot be set for one type of layer");
  if (type.string_or("") != "proportional") return scaled_rope({}, settings, {}, theta, head_size, max_positions);
  const Json partial = settings["partial_rotary_factor"];
  const double share = partial.number_or(1);
  if (share < 0 || share > 1) partial.reject(fmt::format("must be from 0 to 1, found {}", share));
  const double factor = positive_number(settings["factor"], 1);
  const auto turning = static_cast<std::size_t>(share * head_size / 2);
  Rope rope = unscaled_rope(theta, head_size, max_positions);
  for (std::size_t i = 0; i < rope.frequencies.size(); ++i) {
    rope.frequencies[i] = i < turning ? stretch(rope.frequencies[i], factor, 1) : 0;
  }
  return rope;
}

}  // namespace strop
