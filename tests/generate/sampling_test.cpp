#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "base/json.h"
#include "generate/constraints.h"
#include "generate/sampler.h"
#include "generate/stop_filter.h"
#include "support/testing.h"

namespace strop {
namespace {

std::vector<double> probabilities(Sampler& sampler, std::vector<float> logits, const ChoiceRule& rule = {}) {
  std::vector<double> result(logits.size());
  for (const auto& candidate : sampler.candidates(logits, rule)) result[candidate.id] = candidate.weight;
  const double total = std::accumulate(result.begin(), result.end(), 0.0);
  for (double& value : result) value /= total;
  return result;
}

std::vector<TokenId> draws(const GenerateOptions& options, const std::vector<float>& logits, int count) {
  Sampler sampler(options, static_cast<int>(logits.size()));
  std::vector<TokenId> ids(count);
  for (TokenId& id : ids) {
    std::vector<float> copy = logits;
    id = sampler.pick(copy);
  }
  return ids;
}

template <class T>
std::vector<T> numbers(const Json& list) {
  std::vector<T> values;
  for (const Json& item : list.elements()) values.push_back(static_cast<T>(item.number()));
  return values;
}

TEST(Sampler, MatchesTransformers) {
  const Json cases = Json::read(test_data("sampling.json"));
  ASSERT_GE(cases.size(), 20U);
  for (const Json& recorded : cases.elements()) {
    const Json settings = recorded["settings"];
    SCOPED_TRACE(settings.dump());
    GenerateOptions options{.temperature = settings["temperature"].number_or(1),
                            .top_k = settings["top_k"].integer_or(0, 0, 1000),
                            .top_p = settings["top_p"].number_or(1),
                            .min_p = settings["min_p"].number_or(0)};
    auto logits = numbers<float>(recorded["logits"]);
    const auto banned = numbers<TokenId>(recorded["banned"]);
    const auto expected = numbers<double>(recorded["probabilities"]);
    Sampler sampler(options, static_cast<int>(logits.size()));
    options.temperature = 0;
    Sampler greedy(options, static_cast<int>(logits.size()));
    const SearchSettings penalty{.repetition_penalty = settings["repetition_penalty"].number_or(1)};
    const SearchRequest request{};
    const ConstrainedTokens text(numbers<TokenId>(recorded["prompt"]), penalty, request,
                                 static_cast<int>(logits.size()));
    ChoiceRule rule = text.mask().rule();
    rule.banned = banned;
    const std::vector<double> found = probabilities(sampler, logits, rule);
    for (std::size_t id = 0; id < expected.size(); ++id) {
      // The bound is relative, so a removed token must be exactly 0.
      if (expected[id] == 0 || expected[id] > 1e-20) {
        EXPECT_NEAR(found[id], expected[id], 3e-5 * expected[id]) << "token " << id;
      }
    }
    EXPECT_EQ(greedy.pick(logits, rule), std::ranges::max_element(expected) - expected.begin());
  }
}

TEST(Sampler, SelectsWhatAFullSortWould) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 200; ++trial) {
    std::vector<float> logits(1 + random() % 3000);
    const float range = 1.0F + static_cast<float>(random() % 20);
    for (float& logit : logits) logit = std::uniform_real_distribution<float>(-range, range)(random);
    if (trial % 5 == 0) std::ranges::sort(logits);
    const int top_k = trial % 2 == 0 ? 0 : static_cast<int>(1 + random() % logits.size());
    const double top_p = std::uniform_real_distribution<double>(0, 0.99)(random);
    Sampler plain({.temperature = 1}, static_cast<int>(logits.size()));
    std::vector<double> sorted = probabilities(plain, logits);
    std::ranges::sort(sorted, std::greater{});
    if (top_k != 0) sorted.resize(top_k);
    std::partial_sum(sorted.begin(), sorted.end(), sorted.begin());
    const auto expected = std::ranges::lower_bound(sorted, top_p * sorted.back()) - sorted.begin() + 1;

    Sampler sampler({.temperature = 1, .top_k = top_k, .top_p = top_p}, static_cast<int>(logits.size()));
    std::vector<float> copy = logits;
    const auto kept = sampler.candidates(copy);
    ASSERT_EQ(std::ssize(kept), expected) << "trial " << trial;
    std::vector<float> ranked = logits;
    std::ranges::sort(ranked, std::greater{});
    for (const auto& candidate : kept) ASSERT_GE(logits[candidate.id], ranked[expected - 1] - 1e-5F);
  }
}

TEST(Sampler, DrawsWithTheRightFrequencies) {
  constexpr int kDraws = 40'000;
  const std::vector<float> logits = {std::log(0.1F), std::log(0.5F), std::log(0.04F), std::log(0.3F), std::log(0.06F)};
  const std::vector<double> expected = {1 / 9.0, 5 / 9.0, 0, 3 / 9.0, 0};
  const auto ids = draws({.temperature = 1, .top_p = 0.85, .seed = 3}, logits, kDraws);
  for (TokenId id = 0; id < 5; ++id) {
    const double deviation = std::sqrt(kDraws * expected[id] * (1 - expected[id]));
    EXPECT_NEAR(static_cast<double>(std::ranges::count(ids, id)), kDraws * expected[id], 4 * deviation) << id;
  }
}

TEST(Sampler, SeedDecidesTheDrawsOnEveryPlatform) {
  const std::vector<float> flat(256, 1.0F);
  // The C++ standard gives the 10000th output of mt19937_64 for this seed. Among 256 equals its top byte decides.
  EXPECT_EQ(draws({.temperature = 1, .seed = 5489}, flat, 10'000).back(), 9981545732273789042ULL >> 56);
  EXPECT_NE(draws({.temperature = 1, .seed = 1}, flat, 20), draws({.temperature = 1, .seed = 2}, flat, 20));
  EXPECT_NE(draws({.temperature = 1}, flat, 20), draws({.temperature = 1}, flat, 20));
}

TEST(Sampler, ExtremeOptionsStillGiveTheRightToken) {
  const std::vector<float> logits = {-3e38F, 2.0F, 3e38F, 1.0F};
  const std::vector<TokenId> best(50, 2);
  EXPECT_EQ(draws({.temperature = std::numeric_limits<double>::denorm_min()}, logits, 50), best);
  Sampler hot({.temperature = 1e300}, 4);
  const std::vector<TokenId> banned = {2, 2};
  EXPECT_EQ(probabilities(hot, logits, {.banned = banned}), (std::vector<double>{1 / 3.0, 1 / 3.0, 0, 1 / 3.0}));
  Sampler rewarding({.temperature = 1}, 4);
  EXPECT_EQ(probabilities(rewarding, logits, {.penalized = std::vector{3}, .penalty = 1e-300}),
            (std::vector<double>{0, 0, 0, 1}));
  Sampler nucleus({.temperature = 1, .top_p = 0.5}, 4);
  EXPECT_EQ(probabilities(nucleus, {1, 1, 1, 1}), (std::vector<double>{0.5, 0.5, 0, 0}));
  EXPECT_TRUE(fails_with([&] { probabilities(hot, logits, {.banned = std::vector{0, 1, 2, 3}}); }, {"min_tokens"}));
}

TEST(Sampler, RefusesOptionsOutsideTheirRange) {
  constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
  const std::vector<std::pair<GenerateOptions, std::string_view>> cases = {
      {{.max_tokens = -1}, "max_tokens"},
      {{.min_tokens = -1}, "min_tokens"},
      {{.max_tokens = 4, .min_tokens = 5}, "max_tokens (4), found 5"},
      {{.temperature = -0.5}, "temperature"},
      {{.temperature = kNan}, "temperature"},
      {{.temperature = HUGE_VAL}, "temperature"},
      {{.top_k = -1}, "top_k"},
      {{.top_p = 1.5}, "top_p"},
      {{.top_p = kNan}, "top_p"},
      {{.min_p = -0.1}, "min_p"},
      {{.min_p = kNan}, "min_p"},
      {{.repetition_penalty = 0}, "repetition_penalty"},
      {{.stop = {"a", ""}}, "stop string"},
      {{.stop = {"\xC3"}}, "UTF-8"}};
  for (const auto& entry : cases) EXPECT_TRUE(fails_with([&] { Sampler(entry.first, 8); }, {entry.second}));
}

TEST(StopFilter, HoldsBackOnlyWhatMayBeAStopString) {
  StopFilter filter({"END", "é!"});
  EXPECT_EQ(filter.push("the E"), "the ");
  EXPECT_EQ(filter.push("N"), "");
  EXPECT_EQ(filter.push("E"), "EN");
  EXPECT_EQ(filter.push(" café"), "E caf");
  EXPECT_FALSE(filter.stopped());
  EXPECT_EQ(filter.finish(), "é");
}

TEST(StopFilter, AnyChunkingEndsBeforeTheFirstMatch) {
  std::mt19937 random(2);
  const auto word = [&](std::size_t length) {
    std::string text(length, 'a');
    for (char& c : text) c = static_cast<char>('a' + random() % 3);
    return text;
  };
  for (int trial = 0; trial < 2000; ++trial) {
    const std::vector<std::string> stops = {word(1 + random() % 5), word(2 + random() % 4)};
    StopFilter filter(stops);
    std::string whole;
    std::string emitted;
    std::size_t match = std::string::npos;
    for (int piece = 0; piece < 8; ++piece) {
      const std::string text = word(random() % 4);
      emitted += filter.push(text);
      if (match != std::string::npos) continue;
      whole += text;
      match = std::min(whole.find(stops[0]), whole.find(stops[1]));
    }
    ASSERT_EQ(filter.stopped(), match != std::string::npos);
    ASSERT_EQ(emitted + filter.finish(), whole.substr(0, match));
  }
}

}  // namespace
}  // namespace strop
