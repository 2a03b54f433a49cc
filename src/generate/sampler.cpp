#include "generate/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/error.h"
#include "cpu/kernels.h"
#include "grammar/answer_shape.h"
#include "grammar/token_table.h"
#include "models/generation_config.h"
#include "text/utf8.h"

namespace strop {
namespace {

using Candidate = Sampler::Candidate;

constexpr float kRemoved = -std::numeric_limits<float>::infinity();
// exp() of anything lower is too small to be drawn, and soon too small for a normal float.
constexpr double kLowestExponent = -60;

// A total order, so that a selection does not depend on the standard library.
constexpr auto kHeavier = [](const Candidate& a, const Candidate& b) {
  return a.weight != b.weight ? a.weight > b.weight : a.id < b.id;
};

double total_weight(std::span<const Candidate> candidates) {
  double total = 0;
  for (const Candidate& candidate : candidates) total += candidate.weight;
  return total;
}

// The lightest of the fewest candidates that weigh `needed` together. Halving the range avoids a sort.
Candidate last_of_nucleus(std::span<Candidate> range, double needed) {
  while (range.size() > 1) {
    const std::span<Candidate> upper = range.first(range.size() / 2);
    std::ranges::nth_element(range, upper.end(), kHeavier);
    const double weight = total_weight(upper);
    if (weight >= needed) {
      range = upper;
    } else {
      needed -= weight;
      range = range.subspan(upper.size());
    }
  }
  return range.front();
}

}  // namespace

void check_options(const GenerateOptions& options) {
  const auto require = [](bool holds, std::string_view name, std::string_view range, auto found) {
    if (!holds) fail("{} must be {}, found {}", name, range, found);
  };
  const double penalty = options.repetition_penalty.value_or(1);
  require(options.max_tokens >= 0, "max_tokens", "0 or more", options.max_tokens);
  require(options.min_tokens >= 0 && options.min_tokens <= options.max_tokens, "min_tokens",
          fmt::format("from 0 to max_tokens ({})", options.max_tokens), options.min_tokens);
  require(std::isfinite(options.temperature) && options.temperature >= 0, "temperature",
          "0 (greedy) or a finite number above it", options.temperature);
  require(options.beams >= 1 && options.beams <= kMostBeams, "beams", fmt::format("from 1 to {}", kMostBeams),
          options.beams);
  require(options.top_k >= 0, "top_k", "0 (off) or more", options.top_k);
  require(options.top_p >= 0 && options.top_p <= 1, "top_p", "from 0 to 1 (off)", options.top_p);
  require(options.min_p >= 0 && options.min_p <= 1, "min_p", "from 0 (off) to 1", options.min_p);
  require(std::isfinite(penalty) && penalty > 0, "repetition_penalty", "finite and above 0 (1 is off)", penalty);
  require(std::abs(options.presence_penalty) <= 2, "presence_penalty", "from -2 to 2", options.presence_penalty);
  require(std::abs(options.frequency_penalty) <= 2, "frequency_penalty", "from -2 to 2", options.frequency_penalty);
  require(options.logprobs.value_or(0) >= 0, "logprobs", "0 or more", options.logprobs.value_or(0));
  for (const TokenScore& bias : options.logit_bias) {
    require(std::abs(bias.score) <= 100, "a logit_bias", "from -100 to 100", bias.score);
  }
  for (const std::string& stop : options.stop) {
    require(!stop.empty(), "a stop string", "at least one character", "an empty one");
    require(is_utf8(stop), "a stop string", "UTF-8", "other bytes");
  }
  if (options.schema && options.regex) fail("give a schema or a regex, but not both");
  if (has_shape(options) && !options.stop.empty())
    fail("a stop string could cut the output short of what its schema or regex needs. Leave it out");
}

bool takes_the_best(const GenerateOptions& options) {
  return options.temperature == 0 && options.presence_penalty == 0 && options.frequency_penalty == 0 &&
         options.logit_bias.empty() && !options.logprobs;
}

std::uint64_t fresh_seed() {
  // 32 bits are short enough to type, and survive readers that hold JSON numbers as doubles.
  return std::random_device()();
}

Sampler::Sampler(const GenerateOptions& options, int vocab_size)
    : options_(options), random_(options.seed ? *options.seed : fresh_seed()) {
  check_options(options);
  for (const TokenScore& bias : options.logit_bias) {
    if (bias.id >= 0 && bias.id < vocab_size) continue;
    fail("logit_bias names token id {}, which is outside the model's vocabulary of {}", bias.id, vocab_size);
  }
}

void Sampler::accept(TokenId id) {
  if (options_.presence_penalty != 0 || options_.frequency_penalty != 0) ++times_generated_[id];
}

void Sampler::adjust(std::span<float> logits, const ChoiceRule& rule, const TokenSet* allowed) const {
  penalize_and_ban(rule, logits);
  if (allowed != nullptr) allowed->keep_only(logits);
  for (const TokenScore& bias : options_.logit_bias) logits[bias.id] += bias.score;
  for (const auto& [id, times] : times_generated_) {
    logits[id] -= static_cast<float>(options_.presence_penalty + options_.frequency_penalty * times);
  }
  if (rule.banned.size() >= logits.size() && std::ranges::count(logits, kRemoved) == std::ssize(logits))
    fail("all {} tokens are stop tokens or banned, so none can follow. Set min_tokens to 0", logits.size());
}

// Tokens that tie with the k-th stay.
void Sampler::keep_top_k(std::span<float> logits) {
  const auto k = static_cast<std::size_t>(options_.top_k);
  if (k == 0 || k >= logits.size()) return;
  // Whenever 2k candidates have gathered, the k-th best of them becomes the bar, which few later logits pass.
  float bar = kRemoved;
  const auto raise_bar = [&] {
    std::ranges::nth_element(scratch_, scratch_.begin() + options_.top_k - 1, kHeavier);
    scratch_.resize(k);
    bar = scratch_.back().weight;
  };
  scratch_.clear();
  for (std::size_t id = 0; id < logits.size(); ++id) {
    if (logits[id] <= bar) continue;
    scratch_.push_back({static_cast<TokenId>(id), logits[id]});
    if (scratch_.size() == 2 * k) raise_bar();
  }
  if (scratch_.size() >= k) raise_bar();
  for (float& logit : logits) logit = logit < bar ? kRemoved : logit;
}

void Sampler::keep_top_p() {
  if (options_.top_p == 1) return;
  const double total = total_weight(kept_);
  // All tokens below this weigh less together than what top-p removes, so the search need not see them.
  const double negligible = total * (1 - options_.top_p) / static_cast<double>(kept_.size() + 1);
  scratch_.clear();
  for (const Candidate& candidate : kept_) {
    if (candidate.weight >= negligible) scratch_.push_back(candidate);
  }
  const Candidate last = last_of_nucleus(scratch_, total * options_.top_p);
  std::erase_if(kept_, [&](const Candidate& candidate) { return kHeavier(last, candidate); });
}

std::span<const Candidate> Sampler::candidates(std::span<float> logits, const ChoiceRule& rule,
                                               const TokenSet* allowed) {
  const cpu::Kernels& kernels = cpu::kernels();
  const int count = static_cast<int>(logits.size());
  adjust(logits, rule, allowed);
  keep_top_k(logits);
  // In doubles and relative to the top, so that no temperature overflows.
  const double top = kernels.maximum(logits.data(), count);
  const double scale = std::min(1 / options_.temperature, std::numeric_limits<double>::max());
  for (float& logit : logits) {
    const double exponent = (logit - top) * scale;
    logit = exponent > kLowestExponent ? static_cast<float>(exponent) : kRemoved;
  }
  kernels.softmax(logits.data(), count, 1);

  kept_.resize(logits.size());
  std::size_t kept = 0;
  for (TokenId id = 0; id < count; ++id) {
    kept_[kept] = {id, logits[id]};
    kept += logits[id] > 0 ? 1 : 0;
  }
  kept_.resize(kept);
  keep_top_p();
  if (options_.min_p > 0) {
    const double lowest = options_.min_p * kernels.maximum(logits.data(), count);
    std::erase_if(kept_, [&](const Candidate& candidate) { return candidate.weight < lowest; });
  }
  return kept_;
}

TokenId Sampler::pick(std::span<float> logits, const ChoiceRule& rule, const TokenSet* allowed) {
  if (keeps_logprobs()) unchanged_logits_.assign(logits.begin(), logits.end());
  if (options_.temperature == 0) {
    adjust(logits, rule, allowed);
    return cpu::kernels().argmax(logits.data(), static_cast<int>(logits.size()));
  }
  const std::span<const Candidate> kept = candidates(logits, rule, allowed);
  const double uniform = static_cast<double>(random_() >> 11) * 0x1p-53;
  double left = uniform * total_weight(kept);
  for (const Candidate& candidate : kept) {
    left -= candidate.weight;
    if (left < 0) return candidate.id;
  }
  return kept.back().id;
}

StepLogprobs Sampler::logprobs(TokenId chosen) {
  const std::vector<float>& logits = unchanged_logits_;
  const float top = cpu::kernels().maximum(logits.data(), static_cast<int>(logits.size()));
  double total = 0;
  scratch_.clear();
  for (TokenId id = 0; id < std::ssize(logits); ++id) {
    total += std::exp(logits[id] - top);
    scratch_.push_back({id, logits[id]});
  }
  const double log_total = top + std::log(total);
  const auto last = scratch_.begin() + std::min<std::ptrdiff_t>(options_.logprobs.value_or(0), std::ssize(scratch_));
  std::ranges::partial_sort(scratch_, last, kHeavier);
  StepLogprobs result{static_cast<float>(logits[chosen] - log_total), {}};
  for (const Candidate& candidate : std::span(scratch_.begin(), last)) {
    result.likeliest.push_back({candidate.id, static_cast<float>(candidate.weight - log_total)});
  }
  return result;
}

}  // namespace strop
