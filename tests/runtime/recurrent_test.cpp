// A made-up model of every op that routes or carries state. Recorded families compare the same ops with transformers.
#include <algorithm>
#include <numeric>

#include "cpu/backend.h"
#include "program/builder.h"
#include "support/loaded.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

class Hybrid {
 public:
  static constexpr int kWidth = 40;

  explicit Hybrid(WeightFormat format) : format_(format) {
    model.dimensions = {.vocab_size = kWidth, .context_length = 1024, .width = kWidth};
    ValueId x = b_.embed_tokens("embed", matrix(kWidth, kWidth));
    for (const bool corrects : {true, false}) x = experts(recurrent(x, corrects));
    model.logits = linear(x, kWidth);
  }

  ModelGraph model;

 private:
  VectorId vector(int size) { return b_.vector(random_floats(random_, size)); }

  MatrixId matrix(int columns, int depth, int experts = 1) {
    std::vector<MatrixSource> parts(experts);
    for (MatrixSource& part : parts) {
      const auto values =
          std::make_shared<std::vector<float>>(random_floats(random_, std::size_t{1} * columns * depth, 0.3F));
      part = {"", reinterpret_cast<const std::byte*>(values->data()), WeightFormat::kF32,
              static_cast<std::size_t>(depth), 1};
      part.owner = values;
    }
    model.sources.push_back(parts.front());
    model.sources.back().experts = parts;
    model.roles.push_back({"", TensorClass::kMlp});
    return b_.matrix({format_, columns, depth, Storage::kPanels, experts});
  }

  ValueId linear(ValueId x, int columns) { return b_.linear("linear", x, {matrix(columns, b_.width(x))}); }
  ValueId norm(ValueId x, int size) {
    return b_.norm("norm", x,
                   {false, 1e-6F, b_.vector(std::vector<float>(size, 1 / std::sqrt(static_cast<float>(size))))});
  }

  // Four heads of 37 values share two keys of 9.
  ValueId recurrent(ValueId x, bool corrects) {
    const ValueId mixed = b_.convolve("conv", {linear(x, 184), vector(4 * 184), vector(184), Activation::kSilu});
    const Scan scan{.queries = b_.slice("q", mixed, 0, 18),
                    .keys = norm(b_.slice("k", mixed, 18, 18), 9),
                    .values = b_.slice("v", mixed, 36, 148),
                    .steps = linear(x, 4),
                    .rates = corrects ? linear(x, 4) : kAbsent,
                    .step_bias = vector(4),
                    .log_decay = b_.vector({-0.01F, -0.1F, -0.5F, -2}),
                    .key_size = 9};
    return b_.add("residual", linear(norm(b_.scan("scan", scan), 37), kWidth), x);
  }

  ValueId experts(ValueId x) {
    const ValueId routes = b_.route("route", linear(x, 7), {.slots = 3});
    const auto routed = [&](ValueId input, int columns, int depth) {
      return b_.routed_linear("expert", input, {matrix(columns, depth, 7), vector(7 * columns)}, routes);
    };
    const ValueId gate = b_.activate("gate", routed(x, 24, kWidth), Activation::kSilu);
    const ValueId slots = routed(b_.multiply("gated", gate, routed(x, 24, kWidth)), kWidth, 24);
    return b_.add("residual", b_.mix_slots("mix", slots, routes), x);
  }

  WeightFormat format_;
  std::mt19937 random_{7};
  Builder b_{model.graph};
};

class Recurrent : public testing::Test {
 protected:
  std::vector<TokenId> random_tokens(std::size_t count) {
    std::vector<TokenId> tokens(count);
    for (TokenId& token : tokens) token = random_int(random_, 0, Hybrid::kWidth - 1);
    return tokens;
  }
  static std::vector<float> last_logits(Session& session, std::span<const TokenId> tokens) {
    std::vector<float> logits(tokens.size() * Hybrid::kWidth);
    all_logits(session, {tokens}, logits);
    return {logits.end() - Hybrid::kWidth, logits.end()};
  }
  static std::vector<float> continue_to(Session& session, Sequence& sequence, std::span<const TokenId> tokens,
                                        const Poll& poll = {}) {
    std::vector<float> logits(Hybrid::kWidth);
    next_logits(session, sequence, tokens, logits, poll);
    return logits;
  }

  std::mt19937 random_{11};
};

TEST_F(Recurrent, AnyHistoryOfForksAndStepsBackGivesTheSameBits) {
  for (const WeightFormat format : {WeightFormat::kF32, WeightFormat::kQ4}) {
    const Hybrid hybrid(format);
    Session alone(hybrid.model, {}, {.threads = 1}, Session::Packing::kNever);
    Session session(hybrid.model, {}, {.threads = 3}, Session::Packing::kAtOnce);
    std::array<Sequence, 3> sequences;
    for (int round = 0; round < 60; ++round) {
      std::vector<std::vector<TokenId>> added;
      std::vector<Feed> feeds;
      for (Sequence& sequence : sequences) {
        if (random_int(random_, 0, 5) == 0) sequence = sequences[random_int(random_, 0, 2)].fork();
        if (random_int(random_, 0, 3) == 0) sequence.snapshot();
        const int wanted = std::max(sequence.length() - random_int(random_, 0, 1) * random_int(random_, 0, 14), 0);
        const int promised = sequence.keepable(wanted);
        ASSERT_EQ(sequence.truncate(wanted), promised);
        added.push_back(random_tokens(random_int(random_, 1, round % 2 == 0 ? kUndoRows : 20)));
        feeds.push_back({&sequence, added.back(), 1});
      }
      std::vector<float> logits(sequences.size() * Hybrid::kWidth);
      float* rows = logits.data();
      session.run({.feeds = feeds, .outputs = {&hybrid.model.logits, 1}, .results = {&rows, 1}});
      for (const Sequence& sequence : sequences) {
        ASSERT_TRUE(same_bits({rows, Hybrid::kWidth}, last_logits(alone, sequence.tokens()))) << round;
        rows += Hybrid::kWidth;
      }
    }
    sequences = {};
    EXPECT_EQ(session.cache_bytes(), 0U);
  }
}

TEST_F(Recurrent, StepsBackWithinAShortRunOrToASnapshot) {
  Session session(Hybrid(WeightFormat::kF32).model, {}, {.threads = 1}, Session::Packing::kAtOnce);
  const std::vector<TokenId> tokens = random_tokens(60 + kUndoRows);
  Sequence sequence;
  continue_to(session, sequence, std::span(tokens).first(30));
  sequence.snapshot();
  continue_to(session, sequence, std::span(tokens).first(60));
  continue_to(session, sequence, tokens);
  EXPECT_EQ(sequence.keepable(65), 65);
  EXPECT_EQ(sequence.keepable(60), 60);
  EXPECT_EQ(sequence.keepable(59), 30);
  EXPECT_EQ(sequence.keepable(29), 29);
  EXPECT_EQ(sequence.keepable(28), 0);
}

// Op by op, the pass can be interrupted between any two.
TEST_F(Recurrent, AnInterruptedPassChangesNothing) {
  const Hybrid hybrid(WeightFormat::kF32);
  Session session(hybrid.model, {}, {.threads = 2}, Session::Packing::kAtOnce);
  for (const int rows : {3, 30}) {
    const std::vector<TokenId> tokens = random_tokens(10);
    const std::vector<TokenId> other = random_tokens(rows);
    Sequence sequence;
    continue_to(session, sequence, std::span(tokens).first(8));
    const Feed feed{&sequence, other};
    int polls = 0;
    const Poll interrupt = [&] {
      if (++polls == 15) throw Error("interrupted");
    };
    EXPECT_TRUE(fails_with([&] { session.find_non_finite({.feeds = {&feed, 1}}, interrupt); }, {"interrupted"}));
    EXPECT_EQ(sequence.keepable(8), 8);
    EXPECT_TRUE(same_bits(continue_to(session, sequence, tokens), last_logits(session, tokens)));
  }
}

using RoutedAndRecurrentOps = OnEveryIsa;
STROP_ON_EVERY_ISA(RoutedAndRecurrentOps);

TEST_P(RoutedAndRecurrentOps, AgreeWithTheScalarTable) {
  const Hybrid hybrid(WeightFormat::kF32);
  std::vector<TokenId> tokens(Hybrid::kWidth);
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto logits_with = [&](const cpu::Kernels& kernels) {
    const auto backend = cpu::make_backend(hybrid.model.graph, hybrid.model.sources, kernels, 2);
    std::vector<float> logits(tokens.size() * Hybrid::kWidth);
    float* rows = logits.data();
    backend->prepare(compile(hybrid.model.graph, {Hybrid::kWidth, {hybrid.model.logits}, Rows::kAll}))
        ->run({tokens, 0, {&rows, 1}});
    return logits;
  };
  EXPECT_TRUE(close_to(logits_with(kernels_), logits_with(*cpu::supported_kernels(0)), 1e-5));
}

}  // namespace
}  // namespace strop
