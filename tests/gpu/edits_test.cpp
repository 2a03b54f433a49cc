#include "gpu/tested_device.h"
#include "strop/capture.h"
#include "strop/patch.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

class GpuEdits : public testing::TestWithParam<const char*> {
 protected:
  std::vector<float> logits_of(const Model& model, std::span<const Edit> edits) const {
    std::vector<float> logits(ids_.size() * model.vocab_size());
    model.is_encoder_decoder() ? model.logits(ids_, ids_, logits, {}, edits) : model.logits(ids_, logits, {}, edits);
    return logits;
  }

  std::vector<std::string> taps_ending_in(std::string_view ending) const {
    std::vector<std::string> names = tap_names(on_cpu_);
    std::erase_if(names, [&](const std::string& name) { return !name.ends_with(ending); });
    return names;
  }

  const Model on_gpu_{test_data(GetParam()), {.device = tested_device().name, .threads = 1}};
  const Model on_cpu_{test_data(GetParam()), {.device = "cpu", .threads = 1}};
  const std::vector<TokenId> ids_{5, 9, 21, 7};
};
INSTANTIATE_TEST_SUITE_P(Gpu, GpuEdits, testing::Values("models/gpt-oss", "models/granitemoehybrid", "translators/t5"));

// Data is applied on the GPU, and a function on the host, between two programs.
TEST_P(GpuEdits, EveryTapTakesDataAndFunctions) {
  std::vector<Edit> data, functions;
  for (const std::string& tap : taps_ending_in("")) {
    if (tap.ends_with("expert_indices")) continue;
    data.push_back({.tap = tap, .kind = Edit::Kind::kScale, .value = {0.9F}, .positions = {{1, 3}}});
    functions.push_back({.tap = tap, .positions = {{1, 3}}, .function = [](const EditRows& rows) {
                           for (float& value : rows.values) value *= 0.9F;
                         }});
  }
  const std::vector<float> expected = logits_of(on_cpu_, data);
  ASSERT_FALSE(close_to(logits_of(on_cpu_, {}), expected, 1e-2));
  EXPECT_TRUE(close_to(logits_of(on_gpu_, data), expected, 1e-4));
  EXPECT_TRUE(close_to(logits_of(on_gpu_, functions), expected, 1e-4));
}

TEST_P(GpuEdits, ReachGeneratedTokensAndSweeps) {
  const std::string tap = taps_ending_in("hook_resid_post").back();
  const std::vector<TokenId> target = on_cpu_.is_encoder_decoder() ? ids_ : std::vector<TokenId>{};
  std::mt19937 random(1);
  const Edit steer{.tap = tap, .value = random_floats(random, residual_width(on_cpu_), 100)};
  const Edit blind{
      .tap = taps_ending_in("hook_pattern").back(), .kind = Edit::Kind::kSet, .value = {0}, .heads = {{1}}};

  const std::vector<TokenId> steered = on_cpu_.generate(ids_, {.max_tokens = 3, .edits = {steer}}).ids;
  ASSERT_NE(steered, on_cpu_.generate(ids_, {.max_tokens = 3}).ids);
  EXPECT_EQ(on_gpu_.generate(ids_, {.max_tokens = 3, .edits = {steer}}).ids, steered);
  const GenerateOptions blinded{.max_tokens = 3, .edits = {blind}};
  EXPECT_EQ(on_gpu_.generate(ids_, blinded).ids, on_cpu_.generate(ids_, blinded).ids);

  const PatchSweep sweep{.variants = {{steer}, {}, {blind}}, .decoder_ids = target};
  std::vector<float> actual(sweep.variants.size() * on_cpu_.vocab_size()), expected = actual;
  patch_sweep(on_gpu_, ids_, sweep, actual);
  patch_sweep(on_cpu_, ids_, sweep, expected);
  EXPECT_TRUE(close_to(actual, expected, 1e-4));
}

}  // namespace
}  // namespace strop
