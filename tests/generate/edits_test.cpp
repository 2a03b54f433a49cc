#include <algorithm>
#include <stdexcept>
#include <thread>

#include "strop/patch.h"
#include "support/testing.h"

namespace strop {
namespace {

const std::vector<TokenId> kEditedPrompt{5, 9, 21, 7, 13};
const std::string kEditedTap = "blocks.1.hook_resid_pre";

Model edited_model(const char* name) { return Model(test_data("models") / name, {.threads = 2}); }

std::vector<float> edited_logits(const Model& model, const std::vector<Edit>& edits) {
  std::vector<float> logits(kEditedPrompt.size() * model.vocab_size());
  model.logits(kEditedPrompt, logits, {}, edits);
  return logits;
}

std::vector<std::vector<Edit>> edits_of_each_kind() {
  const auto halve = [](const EditRows& rows) {
    for (float& value : rows.values) value /= 2;
  };
  return {{},
          {{.tap = kEditedTap, .kind = Edit::Kind::kScale, .value = {0.5F}, .positions = {{1, -1}}}},
          {{.tap = kEditedTap, .positions = {{1, -1}}, .function = halve}},
          {{.tap = "blocks.*.attn.hook_pattern", .heads = {{1}}, .function = halve}},
          {{.tap = "blocks.0.attn.hook_attn_scores", .kind = Edit::Kind::kSet, .value = {0, 1, 2, 3, 4}},
           {.tap = "blocks.0.attn.hook_result", .value = {1}, .heads = {{0}}}}};
}

TEST(Edits, ASweepGivesWhatEachVariantGivesAlone) {
  for (const char* name : {"gpt2", "mixtral"}) {
    const Model model = edited_model(name);
    const PatchSweep sweep{.variants = edits_of_each_kind(), .positions = {0, 1, 2, 3, 4}};
    std::vector<float> expected;
    for (const std::vector<Edit>& edits : sweep.variants)
      std::ranges::copy(edited_logits(model, edits), std::back_inserter(expected));
    std::vector<float> found(expected.size());
    patch_sweep(model, kEditedPrompt, sweep, found);
    EXPECT_EQ(found, expected);
    EXPECT_EQ(edited_logits(model, sweep.variants[1]), edited_logits(model, sweep.variants[2]));
    EXPECT_NE(edited_logits(model, sweep.variants[1]), edited_logits(model, {}));
  }
}

TEST(Edits, AValueMustHaveItsShape) {
  const Model model = edited_model("gpt2");
  const Edit edit{.tap = kEditedTap, .value = {1, 2, 3}, .shape = {2, 2}};
  EXPECT_TRUE(fails_with([&] { edited_logits(model, {edit}); }, {kEditedTap, "3 numbers", "[2, 2]"}));
}

TEST(ThreadsWithEdits, GetTheirOwnResultsAndExceptions) {
  const Model model = edited_model("llama");
  std::vector<GenerateOptions> options;
  std::vector<std::vector<TokenId>> expected;
  for (const std::vector<Edit>& edits : edits_of_each_kind()) {
    options.push_back({.max_tokens = 12, .min_tokens = 12, .edits = edits});
    expected.push_back(model.generate(kEditedPrompt, options.back()).ids);
  }
  const auto refuse = [](const EditRows& /*rows*/) { throw std::domain_error("refused"); };
  const GenerateOptions failing{.min_tokens = 12,
                                .edits = {{.tap = kEditedTap, .positions = {{9}}, .function = refuse}}};
  Stream stream = model.stream(kEditedPrompt, failing);

  std::vector<std::vector<TokenId>> found(options.size());
  std::vector<std::thread> threads;
  for (std::size_t i = 0; i < options.size(); ++i)
    threads.emplace_back([&, i] { found[i] = model.generate(kEditedPrompt, options[i]).ids; });
  for (std::thread& thread : threads) thread.join();
  EXPECT_EQ(found, expected);
  EXPECT_THROW(while (stream.next()){}, std::domain_error);
}

}  // namespace
}  // namespace strop
