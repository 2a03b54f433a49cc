#include <algorithm>

#include "generate/drafter.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

using Tokens = std::vector<TokenId>;

Tokens drawn_tokens(std::mt19937& random, int count, int vocab_size) {
  Tokens tokens(count);
  for (TokenId& id : tokens) id = random_int(random, 0, vocab_size - 1);
  return tokens;
}

Tokens guess_after(const Tokens& sequence, const Tokens& source = {}) {
  NgramLookup lookup(source);
  lookup.advance(sequence);
  return lookup.guess(sequence, 4, 0);
}

TEST(NgramLookup, FollowsTheLongestMatchAndTheLatestOfEquals) {
  EXPECT_EQ(guess_after({1, 2, 3, 4, 5, 6, 9, 2, 7, 1, 2}), (Tokens{3, 4, 5, 6}));
  EXPECT_EQ(guess_after({1, 2, 1, 3, 4, 5, 6, 1}), (Tokens{3, 4, 5, 6}));
  EXPECT_EQ(guess_after({1, 2, 3, 1, 2}), (Tokens{3, 1, 2, 3}));
  EXPECT_EQ(guess_after({0, 6, 9, 5, 6}, {4, 5, 6, 7, 8}), (Tokens{7, 8}));
  EXPECT_EQ(guess_after({1, 2, 3}, {4, 3}), Tokens{});
}

struct Tally {
  int passes = 0;
  int wasted_rows = 0;
};

// What it takes to generate `answer`, with no model.
Tally passes_for(Tokens sequence, const Tokens& answer) {
  Drafting drafting{.enabled = true};
  const Dimensions dimensions{.vocab_size = 1000, .context_length = 10000};
  Drafter drafter(drafting, dimensions, {});
  Tally tally;
  for (auto next = answer.begin(); next != answer.end(); ++tally.passes) {
    const std::span<const TokenId> draft = drafter.propose(sequence, static_cast<int>(answer.end() - next), {});
    drafter.verified(true);
    const auto right = std::mismatch(draft.begin(), draft.end(), next).first - draft.begin();
    for (const auto end = next + right + 1; next != end; ++next) {
      sequence.push_back(*next);
      drafter.observe(sequence);
    }
  }
  EXPECT_EQ(drafter.counts().accepted, std::ssize(answer) - tally.passes);
  tally.wasted_rows = static_cast<int>(drafter.counts().drafted - drafter.counts().accepted);
  return tally;
}

TEST(Drafter, CopiesInFewPassesAndBacksOffWhereMatchesMislead) {
  std::mt19937 random(1);
  const Tokens passage = drawn_tokens(random, 400, 1000);
  EXPECT_LT(passes_for(passage, passage).passes, 50);
  Tokens edited = passage;
  for (std::size_t i = 25; i < edited.size(); i += 25) edited[i] = 0;
  EXPECT_LT(passes_for(passage, edited).passes, 170);
  // Among few tokens there is always a match, and it means nothing.
  for (const int vocab_size : {8, 20, 1000}) {
    const Tokens noise = drawn_tokens(random, 1000, vocab_size);
    EXPECT_LT(passes_for(drawn_tokens(random, 500, vocab_size), noise).wasted_rows, 60) << vocab_size;
  }
}

TEST(Drafting, LogprobsAndCachedTokensSurviveInterruptions) {
  const std::string folder = test_data("models/llama");
  const Model plain(folder, {.threads = 1, .draft = "none"});
  const Model drafting(folder, {.threads = 1, .draft = folder, .draft_weights = "q8"});
  const GenerateOptions options{
      .max_tokens = 40, .presence_penalty = 0.1, .frequency_penalty = 0.1, .logit_bias = {{5, 1}}, .logprobs = 2};
  Tokens prompt{1, 2, 3};
  int polls = 0;
  const Poll interrupt = [&] {
    if (++polls % 23 == 0) throw Error("interrupted");
  };
  for (int turn = 0; turn < 2; ++turn) {
    const Generation expected = plain.generate(prompt, options);
    Stream stream = drafting.stream(prompt, options);
    const Generation& found = stream.result();
    while (found.finish_reason == FinishReason::kNone) {
      try {
        stream.next(found.ids.empty() ? Poll() : interrupt);
      } catch (const Error& error) {
        ASSERT_STREQ(error.what(), "interrupted");
      }
    }
    ASSERT_EQ(found.ids, expected.ids);
    EXPECT_GT(found.accepted_tokens, 0);
    EXPECT_EQ(found.cached_tokens, expected.cached_tokens);
    for (std::size_t i = 0; i < found.ids.size(); ++i) {
      EXPECT_EQ(found.logprobs[i].chosen, expected.logprobs[i].chosen);
      EXPECT_EQ(found.logprobs[i].likeliest[1].score, expected.logprobs[i].likeliest[1].score);
    }
    prompt.insert(prompt.end(), found.ids.begin(), found.ids.end());
  }
  EXPECT_GT(polls, 23);
}

}  // namespace
}  // namespace strop
