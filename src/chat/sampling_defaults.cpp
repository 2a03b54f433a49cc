#include "chat/sampling_defaults.h"

#include <algorithm>
#include <limits>

namespace strop {
namespace {

double read_share(const Json& value, double fallback) {
  const double share = value.number_or(fallback);
  if (share < 0 || share > 1) value.reject("must be from 0 to 1");
  return share;
}

}  // namespace

GenerateOptions checkpoint_sampling(const Json& config, double otherwise) {
  const bool has_any =
      std::ranges::any_of(std::initializer_list<const char*>{"do_sample", "temperature", "top_k", "top_p", "min_p"},
                          [&](const char* key) { return !config[key].is_null(); });
  GenerateOptions options;
  // transformers leaves a temperature of 1 out of the file.
  options.temperature = config["temperature"].number_or(has_any ? 1 : otherwise);
  if (options.temperature < 0) config["temperature"].reject("must be 0 or more");
  if (!config["do_sample"].boolean_or(true)) options.temperature = 0;
  options.top_k = std::max(0, config["top_k"].integer_or(0, -1, std::numeric_limits<int>::max()));
  options.top_p = read_share(config["top_p"], 1);
  options.min_p = read_share(config["min_p"], 0);
  return options;
}

}  // namespace strop
