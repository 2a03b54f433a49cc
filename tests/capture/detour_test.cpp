#include <algorithm>
#include <array>
#include <cmath>

#include "runtime/forward.h"
#include "support/testing.h"

namespace strop {
namespace {

std::string recorded_model(const char* name) { return std::string(STROP_TEST_DATA) + "/" + name; }

// A detour must end where the op that it stands beside does, or a change to its tap would bring other changes along.
void expect_detours_rejoin(const char* name, const LoadOptions& options, float tolerance) {
  SCOPED_TRACE(name);
  Session session(open_model(recorded_model(name), options), options);
  const ModelGraph& model = session.model();
  std::vector<TokenId> tokens(std::min(model.dimensions.context_length, 270));
  for (std::size_t i = 0; i < tokens.size(); ++i) tokens[i] = static_cast<TokenId>(4 + i * i % 23);
  const ModelInput input{.tokens = tokens, .source = std::span(tokens).first(model.encoder ? 19 : 0)};
  int checked = 0;
  for (const Tap& tap : model.taps) {
    if (tap.rejoined == kAbsent || tap.part == TapPart::kScores) continue;
    const auto both = compute_values(session, tap.stack, input, std::array{tap.replaced, tap.rejoined, tap.value});
    float largest = 0;
    float error = 0;
    for (std::size_t i = 0; i < both[0].size(); ++i) {
      largest = std::max(largest, std::abs(both[0][i]));
      error = std::max(error, std::abs(both[0][i] - both[1].at(i)));
    }
    EXPECT_TRUE(all_finite(both[1])) << tap.name;
    EXPECT_LE(error, tolerance * largest) << tap.name;
    ++checked;
  }
  EXPECT_GE(checked, 7);
}

TEST(Detours, RejoinTheMainPath) {
  for (const char* name :
       {"models/gpt2", "models/mistral-long", "models/gemma2", "models/gemma4-ple", "models/gpt-oss", "models/granite",
        "models/qwen3_5", "translators/t5", "translators/bart", "encoders/modernbert"})
    expect_detours_rejoin(name, {.threads = 2}, 1e-5F);
}

TEST(Detours, RejoinWithAnAdapterAndWithQuantisedCachesAndWeights) {
  expect_detours_rejoin("models/llama", {.threads = 1, .adapter = recorded_model("adapters/all-linear")}, 1e-5F);
  expect_detours_rejoin("models/qwen3-wide-head", {.kv = "q4", .threads = 1}, 1e-5F);
  // A head by itself is rounded to int8 on a scale of its own.
  expect_detours_rejoin("models/qwen3-wide-head", {.weights = "q4", .threads = 1}, 0.02F);
}

TEST(Detours, AreInNoProgramThatDoesNotNameThem) {
  const OpenedModel opened = open_model(recorded_model("models/llama"), {});
  Graph bare = opened.graph.graph;
  ASSERT_FALSE(bare.detours.empty());
  bare.values.resize(bare.detours.front().first_value);
  bare.detours.clear();
  for (const int rows : {1, 64}) {
    const ProgramRequest request{.max_rows = rows, .outputs = {opened.graph.logits}};
    const Program program = compile(opened.graph.graph, request);
    const Program expected = compile(bare, request);
    EXPECT_TRUE(std::ranges::equal(program.nodes, expected.nodes, {}, &Node::label, &Node::label));
    EXPECT_EQ(program.arena_size, expected.arena_size);
  }
}

}  // namespace
}  // namespace strop
