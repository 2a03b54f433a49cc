#include <algorithm>
#include <numeric>
#include <random>

#include "models/footprint.h"
#include "support/loaded.h"
#include "support/numeric.h"
#include "support/testing.h"
#include "weights/row_cache.h"

namespace strop {
namespace {

// Of its six layers, 1 and 2 are the last that write a cache of their type.
ModelGraph sharing_gemma() { return describe_model(Checkpoint(test_data("models/gemma4-ple")), LoadOptions{}); }

// For each layer, the rows that its query projection computes: "all", "last" or "none".
std::string query_rows(const ModelGraph& model, std::vector<ValueId> outputs) {
  std::vector<Rows> rows(model.dimensions.layers, Rows::kNone);
  const ProgramRequest request{.max_rows = Backend::kMaxRows, .outputs = std::move(outputs), .inputs = model.inputs()};
  for (const Node& node : compile(model.graph, request).nodes) {
    const auto* linear = std::get_if<Linear>(&node.op);
    if (linear == nullptr) continue;
    for (const Projection& projection : linear->projections) {
      const MatrixRole& role = model.roles[projection.main.matrix];
      if (role.name.ends_with("q_proj")) rows[role.layer] = node.rows;
      if (role.layer > 2) {
        EXPECT_EQ(node.rows, Rows::kLast) << role.name;
      }
    }
  }
  std::string text;
  for (const Rows layer : rows) text += layer == Rows::kAll ? "all " : layer == Rows::kLast ? "last " : "none ";
  return text;
}

TEST(Gemma, LayersThatShareKvSkipThePrompt) {
  const ModelGraph model = sharing_gemma();
  EXPECT_EQ(model.graph.caches.size(), 3U);
  EXPECT_EQ(query_rows(model, {model.logits}), "all all last last last last ");
  EXPECT_EQ(query_rows(model, {}), "all all none none none none ");
}

TEST(Gemma, TheShortcutChangesNoBit) {
  for (const char* weights : {"exact", "q4"}) {
    Loaded loaded(test_data("models/gemma4-ple"), {.weights = weights, .threads = 2});
    const std::size_t vocab_size = loaded.vocab_size();
    std::mt19937 random(0);
    std::vector<TokenId> ids(600);
    for (TokenId& id : ids) id = static_cast<TokenId>(random() % vocab_size);
    const std::vector<float> all = loaded.all_logits(ids);
    // Prefill over several chunks, steps, a short chunk, and a step back.
    for (const std::size_t length : {530, 531, 532, 600, 590, 257, 2}) {
      const std::vector<float> logits = loaded.next_logits(std::span(ids).first(length));
      EXPECT_TRUE(same_bits(logits, std::span(all).subspan((length - 1) * vocab_size, vocab_size))) << length;
    }
  }
}

TEST(Gemma, OnlyAQuarterOfAGlobalHeadRotates) {
  const ModelGraph model = sharing_gemma();
  std::vector<std::pair<std::size_t, std::ptrdiff_t>> still;
  for (const Node& node : model.graph.nodes) {
    if (const auto* angles = std::get_if<RotaryAngles>(&node.op)) {
      const std::vector<float>& frequencies = model.graph.vectors[angles->frequencies];
      still.emplace_back(frequencies.size(), std::ranges::count(frequencies, 0.0F));
    }
  }
  EXPECT_EQ(still, (decltype(still){{5, 0}, {12, 9}}));
}

// Row r holds r, r + 1, ... in f32, behind three bytes that leave it unaligned.
class RowCacheTest : public testing::Test {
 protected:
  static constexpr int kRows = 100;
  static constexpr int kWidth = 5;

  RowCacheTest() {
    std::vector<float> values(std::size_t{kRows} * kWidth);
    for (std::ptrdiff_t row = 0; row < kRows; ++row)
      std::iota(&values[row * kWidth], values.data() + (row + 1) * kWidth, row);
    const std::string bytes(reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float));
    table_.file = folder_.write("table", "abc" + bytes);
    table_.stamp = File(table_.file).stamp();
  }

  // One letter for each lookup: hot, recent or missed.
  static std::string look_up(RowCache& cache, const std::vector<TokenId>& tokens) {
    std::string outcomes;
    for (const TokenId token : tokens) {
      const RowCache::Statistics before = cache.statistics();
      float row[kWidth];
      cache.look_up({&token, 1}, row);
      for (int i = 0; i < kWidth; ++i) EXPECT_EQ(row[i], token + i);
      const RowCache::Statistics& after = cache.statistics();
      outcomes += after.hot_hits > before.hot_hits ? 'h' : after.recent_hits > before.recent_hits ? 'r' : 'm';
    }
    return outcomes;
  }

  TempFolder folder_;
  RowTable table_{{"table", TensorClass::kPleTable}, kRows, kWidth, WeightFormat::kF32, WeightFormat::kF32, "", 3};
};

TEST_F(RowCacheTest, DropsTheLeastRecentRow) {
  RowCache cache(table_, {0, 2});
  EXPECT_EQ(look_up(cache, {1, 2, 1, 3, 1, 2, 3}), "mmrmrmm");
}

TEST_F(RowCacheTest, LearnsTheMostUsedRows) {
  RowCache cache(table_, {1, 0});
  EXPECT_EQ(look_up(cache, {7, 7, 99, 99, 7, 99, 99, 99, 7}), "mhmmhmmhm");
}

TEST_F(RowCacheTest, KeepsCountedRowsWhateverTheirIdOrUse) {
  RowCache cache(table_, {2, 0});
  cache.pin_frequent(std::vector{0, 98, 1, 98, 50, 50, 98});
  EXPECT_EQ(look_up(cache, {0, 0, 0, 0, 0, 98, 50, 1}), "mmmmmhhm");
  RowCache spare(table_, {2, 0});
  spare.pin_frequent(std::vector{98});
  EXPECT_EQ(look_up(spare, {0, 0, 98}), "mhh");
}

TEST_F(RowCacheTest, StaysWithinItsCapacity) {
  std::mt19937 random(0);
  for (const RowCache::Capacity capacity : {RowCache::Capacity{0, 0}, {3, 0}, {1, 1}, {10, 5}}) {
    RowCache cache(table_, capacity);
    for (int i = 0; i < 2000; ++i) {
      look_up(cache, {static_cast<TokenId>(random() % (1 + random() % kRows))});
      ASSERT_LE(cache.resident_bytes(), RowCache::most_bytes(table_, capacity));
    }
    EXPECT_EQ(cache.resident_bytes(), RowCache::most_bytes(table_, capacity));
  }
}

TEST_F(RowCacheTest, ForgetsOldHabits) {
  RowCache cache(table_, {1, 0});
  const std::vector<TokenId> habit(1U << 20, 7);
  std::vector<float> rows(habit.size() * kWidth);
  cache.look_up(habit, rows.data());
  cache.look_up(std::vector<TokenId>(600'000, 8), rows.data());
  EXPECT_EQ(look_up(cache, {8, 7}), "hm");
}

TEST_F(RowCacheTest, ExplainsAShrunkenFileAndAStrayToken) {
  RowCache cache(table_, {1, 1});
  EXPECT_TRUE(fails_with([&] { look_up(cache, {kRows}); }, {"token id 100", "among the 100"}));
  EXPECT_EQ(look_up(cache, {1, 1}), "mh");
  std::filesystem::resize_file(table_.file, 200);
  EXPECT_TRUE(fails_with([&] { look_up(cache, {50}); }, {table_.file, "the file ends"}));
  EXPECT_TRUE(fails_with([&] { look_up(cache, {2}); }, {table_.file, "changed"}));
}

}  // namespace
}  // namespace strop
