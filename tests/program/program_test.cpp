#include "program/program.h"

#include <algorithm>

#include "cpu/backend.h"
#include "cpu/barriers.h"
#include "models/footprint.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

class Programs : public testing::Test {
 protected:
  ValueId value(std::string_view name) const {
    const auto& values = model_.graph.values;
    return static_cast<ValueId>(std::ranges::find(values, name, &Value::name) - values.begin());
  }

  std::vector<std::string> labels(const ProgramRequest& request) const {
    std::vector<std::string> found;
    for (const Node& node : compile(model_.graph, request).nodes) found.push_back(node.label);
    return found;
  }

  // The last row of the first output.
  std::vector<float> run(const ProgramRequest& request) const {
    const std::vector<TokenId> tokens{5, 1, 9, 3, 3, 8, 2};
    const std::size_t rows = request.output_rows == Rows::kAll ? tokens.size() : 1;
    std::vector<std::vector<float>> outputs;
    std::vector<float*> pointers;
    for (const ValueId id : request.outputs)
      pointers.push_back(outputs.emplace_back(rows * model_.graph.values[id].width).data());
    const auto backend = cpu::make_backend(model_.graph, model_.sources, cpu::kernels(), 3);
    backend->prepare(compile(model_.graph, request))->run({tokens, 0, pointers});
    return {outputs[0].end() - model_.graph.values[request.outputs[0]].width, outputs[0].end()};
  }

  Checkpoint checkpoint_{test_data("models/llama-bias")};
  ModelGraph model_ = describe_model(checkpoint_, LoadOptions{});
};

TEST_F(Programs, ALayerFusesIntoFourMatmulsAndStopsAtItsOutput) {
  const std::vector<std::string> expected{"embed",
                                          "rope",
                                          "self_attn.q_proj+k_proj+v_proj",
                                          "rope",
                                          "rope",
                                          "cache write",
                                          "attention",
                                          "self_attn.o_proj",
                                          "mlp.gate_proj+up_proj",
                                          "mlp.down_proj"};
  std::vector<std::string> found = labels({1, {value("layers.0")}});
  found.resize(expected.size());
  EXPECT_EQ(found, expected);
  EXPECT_EQ(labels({1, {value("layers.0")}}).back(), "cache write");
}

TEST_F(Programs, APromptNeedsOnlyItsLastRowAfterTheLastCacheWrite) {
  const Program program = compile(model_.graph, {256, {model_.logits}});
  const auto is_write = [](const Node& node) { return std::holds_alternative<CacheWrite>(node.op); };
  const auto after = std::find_if(program.nodes.rbegin(), program.nodes.rend(), is_write).base();
  EXPECT_EQ(program.nodes.end() - after, 5);
  EXPECT_TRUE(std::all_of(after, program.nodes.end(), [](const Node& node) { return node.rows == Rows::kLast; }));
}

TEST_F(Programs, FusionAndExtraOutputsChangeNoBit) {
  const std::vector<float> unfused = run({8, {model_.logits}, Rows::kAll, false});
  for (ValueId extra = 0; extra < model_.logits; ++extra) {
    SCOPED_TRACE(model_.graph.values[extra].name);
    ASSERT_TRUE(same_bits(run({8, {model_.logits, extra}, Rows::kAll}), unfused));
    ASSERT_TRUE(same_bits(run({8, {model_.logits, extra}, Rows::kLast}), unfused));
    ASSERT_TRUE(same_bits(run({8, {extra}, Rows::kLast}), run({8, {extra}, Rows::kAll, false})));
  }
}

TEST_F(Programs, LiveValuesNeverOverlapAndMemoryIsReused) {
  const Program program = compile(model_.graph, {8, {model_.logits}, Rows::kAll, false});
  std::vector<ValueId> owner(program.arena_size, kAbsent);
  std::size_t total = 0;
  for (const Node& node : program.nodes) {
    for (const ValueId output : outputs_of(node.op)) {
      std::fill_n(&owner[program.placements[output].offset], program.placements[output].size, output);
      total += program.placements[output].size;
    }
    for (const ValueId input : inputs_of(node.op)) {
      const Placement& place = program.placements[input];
      ASSERT_EQ(std::count(owner.begin(), owner.end(), input), place.size);
    }
  }
  EXPECT_LT(program.arena_size, total / 4);
}

TEST_F(Programs, WithNoCacheToFillNothingRunsAfterTheLastOutput) {
  EXPECT_EQ(labels({8, {value("layers.0")}, Rows::kAll, true, Fill::kNone}).size(), 10);
}

TEST_F(Programs, ASuppliedValueStandsInForTheOpsThatWriteIt) {
  const std::vector<TokenId> tokens{5, 1, 9};
  const ValueId middle = value("layers.0");
  std::vector<float> residual(tokens.size() * model_.dimensions.width);
  std::vector<float> whole(tokens.size() * model_.dimensions.vocab_size);
  std::vector<float> resumed(whole.size());
  const auto backend = cpu::make_backend(model_.graph, model_.sources, cpu::kernels(), 2);
  const std::vector<float*> outputs{whole.data(), residual.data()};
  backend->prepare(compile(model_.graph, {8, {model_.logits, middle}, Rows::kAll}))->run({tokens, 0, outputs});

  const std::vector<TokenId> others{0, 0, 0};
  const float* input = residual.data();
  float* output = resumed.data();
  backend->prepare(compile(model_.graph, {8, {model_.logits}, Rows::kAll, true, Fill::kNone, {middle}}))
      ->run({.tokens = others, .outputs = {&output, 1}, .inputs = {&input, 1}});
  EXPECT_TRUE(same_bits(resumed, whole));
}

TEST_F(Programs, ASequenceGivesTheSameBitsAloneInABatchAndAsACopy) {
  const auto backend = cpu::make_backend(model_.graph, model_.sources, cpu::kernels(), 3);
  const auto program = backend->prepare(compile(model_.graph, {16, {model_.logits}, Rows::kAll}));
  const auto last_logits = [&](const std::vector<TokenId>& tokens, const std::vector<Segment>& segments) {
    std::vector<float> logits(tokens.size() * model_.dimensions.vocab_size);
    float* output = logits.data();
    program->run({.tokens = tokens, .outputs = {&output, 1}, .segments = segments});
    return std::vector<float>(logits.end() - model_.dimensions.vocab_size, logits.end());
  };
  const std::vector<float> alone = last_logits({5, 1, 9, 3}, {{4, 0}});
  EXPECT_TRUE(same_bits(last_logits({7, 7, 2, 5, 1, 9, 3}, {{3, 0, 0}, {4, 0, 1}}), alone));
  backend->copy_sequence(1, 2, 3);
  EXPECT_TRUE(same_bits(last_logits({8, 3}, {{1, 3, 0}, {1, 3, 2}}), alone));
}

TEST(Barriers, StandOnlyWhereAThreadNeedsAnothersRows) {
  Program program{.nodes = {{Pointwise{.input = 0, .output = 1}},
                            {Pointwise{.input = 1, .output = 2}},
                            {Pointwise{.input = 2, .output = 3}},
                            {Pointwise{.input = 3, .output = 4}, "", Rows::kLast},
                            {Attention{4, 0, 1, 5}}},
                  .max_rows = 4};
  // Value 3 reuses the memory of value 0.
  for (const std::size_t offset : {0, 64, 128, 0, 192, 256})
    program.placements.push_back({Rows::kAll, kAbsent, offset, 64});
  const std::vector own_rows{true, true, true, true, false};
  EXPECT_EQ(cpu::place_barriers(program, own_rows, {0, 0, 0, 0, 0}), (std::vector{false, false, true, true, true}));
  program.max_rows = 1;
  EXPECT_EQ(cpu::place_barriers(program, own_rows, {0, 0, 0, 0, 0}), (std::vector{false, false, false, false, true}));
}

TEST_F(Programs, FootprintCountsTheCheckpointsParameters) {
  std::size_t parameters = 0;
  std::size_t matrix_parameters = 0;
  for (const auto& [name, tensor] : checkpoint_.tensors()) {
    const std::size_t count = tensor.shape[0] * (tensor.shape.size() == 2 ? tensor.shape[1] : 1);
    parameters += count;
    if (tensor.shape.size() == 2 && name != "model.embed_tokens.weight") matrix_parameters += count;
  }
  EXPECT_EQ(footprint(model_).parameters, parameters);
  const Dimensions& d = model_.dimensions;
  EXPECT_EQ(footprint(model_).kv_bytes_per_token, 1UL * d.layers * 2 * d.kv_heads * d.head_size * sizeof(float));
  EXPECT_EQ(pass_cost(model_, 9, 1).operations, 2 * matrix_parameters + 4UL * 10 * d.layers * d.heads * d.head_size);
}

}  // namespace
}  // namespace strop
