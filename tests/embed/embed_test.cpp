#include "strop/embed.h"

#include <algorithm>
#include <numeric>

#include "support/testing.h"

namespace strop {
namespace {

Model recorded_encoder(const char* name) {
  return Model(std::string(STROP_TEST_DATA) + "/encoders/" + name, {.threads = 2});
}

TEST(Embed, GivesUnitVectorsThatIgnoreTheirNeighbours) {
  const std::vector<std::string> texts = {"the keen razor", "", std::string(2000, '.'), "Grüße"};
  for (const char* name : {"bert", "bert-older", "qwen3-last", "qwen3-mean"}) {
    const Model model = recorded_encoder(name);
    EXPECT_THROW(embed(model, texts), Error) << name;
    const Embeddings all = embed(model, texts, {.truncate = true});
    ASSERT_EQ(all.values.size(), texts.size() * embedder_info(model)->width);
    for (std::size_t i = 0; i < texts.size(); ++i) {
      const std::vector<float> alone = embed(model, {&texts[i], 1}, {.truncate = true}).values;
      EXPECT_TRUE(std::ranges::equal(alone, std::span(all.values).subspan(i * all.width, all.width))) << name << i;
      EXPECT_NEAR(std::inner_product(alone.begin(), alone.end(), alone.begin(), 0.0), 1, 1e-5);
    }
  }
}

TEST(Embed, AnInterruptedCallLeavesNothingBehind) {
  const Model model = recorded_encoder("bert-reranker");
  const std::vector<std::string> texts(200, "the razor");
  const Relevance expected = rerank(model, "keen", texts);
  EXPECT_EQ(expected.tokens, 6 * texts.size());
  int polls = 0;
  rerank(model, "keen", texts, {}, [&] { ++polls; });
  const auto interrupt_the_last_pass = [&] {
    if (--polls == 0) throw std::range_error("interrupted");
  };
  EXPECT_THROW(rerank(model, "keen", texts, {}, interrupt_the_last_pass), std::range_error);
  EXPECT_EQ(model.cache_usage().bytes, 0U);
  EXPECT_EQ(rerank(model, "keen", texts).scores, expected.scores);
}

}  // namespace
}  // namespace strop
