#include "runtime/weight_cache.h"

#include <fstream>
#include <set>

#include "runtime/forward.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop {
namespace {

namespace fs = std::filesystem;

class CachedWeights : public testing::Test {
 protected:
  CachedWeights() { fs::copy(test_data("models/llama-tied"), model_); }

  static std::vector<float> logits_of(const ModelGraph& graph) {
    Session session(graph, {}, {.threads = 1}, Session::Packing::kAtOnce);
    const std::vector<TokenId> tokens{3, 14, 15, 9};
    std::vector<float> logits(tokens.size() * graph.dimensions.vocab_size);
    all_logits(session, {tokens}, logits);
    return logits;
  }

  /// Whether the cache served. The logits must be those of rounding in memory either way.
  bool serves(const std::string& weights, const Poll& poll = {}) const {
    const LoadOptions options{.weights = weights, .threads = 1};
    const OpenedModel opened = open_model(model_, options);
    const ModelGraph served = cache_.serve(opened, options, poll);
    EXPECT_TRUE(same_bits(logits_of(served), logits_of(opened.graph))) << weights;
    return std::ranges::any_of(served.sources, &MatrixSource::packed);
  }

  std::set<fs::path> entries() const { return {fs::directory_iterator(cache_.folder), {}}; }
  fs::path only_entry() const {
    EXPECT_EQ(entries().size(), 1U);
    return *entries().begin();
  }

  // Changes the weights at the file's middle, and sets its time back.
  static void alter(const fs::path& path) {
    const auto time = fs::last_write_time(path);
    const fs::path copy = path.string() + ".new";
    fs::copy_file(path, copy);
    std::fstream(copy, std::ios::in | std::ios::out | std::ios::binary)
        .seekp(static_cast<std::streamoff>(fs::file_size(path) / 2))
        .write(std::string(512, '\0').data(), 512);
    fs::rename(copy, path);
    fs::last_write_time(path, time);
  }

  TempFolder root_;
  fs::path model_ = root_.path() / "model";
  WeightCache cache_{
      .folder = root_.path() / "cache/weights", .most_bytes = 1U << 30, .least_weights = 1, .spare_disk_bytes = 0};
};

TEST_F(CachedWeights, AreWrittenOnceForEachPolicyAndOnlyForTheirOwner) {
  ASSERT_TRUE(serves("q4"));
  EXPECT_EQ(fs::status(cache_.folder).permissions(), fs::perms::owner_all);
  const fs::path file = only_entry() / "model.safetensors";
  const auto written = fs::last_write_time(file) - std::chrono::hours(1);
  fs::last_write_time(file, written);
  EXPECT_TRUE(serves("q4"));
  EXPECT_EQ(fs::last_write_time(file), written);
  EXPECT_TRUE(serves("exact,mlp=q5"));
  EXPECT_FALSE(serves("exact"));
  EXPECT_EQ(entries().size(), 2U);
}

TEST_F(CachedWeights, AreNeverStaleOrDamaged) {
  ASSERT_TRUE(serves("q4"));
  alter(only_entry() / "model.safetensors");
  EXPECT_TRUE(serves("q4"));
  fs::resize_file(only_entry() / "model.safetensors", 10);
  EXPECT_TRUE(serves("q4"));
  alter(model_ / "model.safetensors");
  EXPECT_TRUE(serves("q4"));
  EXPECT_EQ(entries().size(), 2U);
}

TEST_F(CachedWeights, MakeRoomByDroppingWhatWasUsedLongestAgo) {
  ASSERT_TRUE(serves("q4"));
  const fs::path kept = only_entry();
  ASSERT_TRUE(serves("q5"));
  for (const fs::path& entry : entries())
    fs::last_write_time(entry, fs::last_write_time(entry) - std::chrono::hours(1));
  ASSERT_TRUE(serves("q4"));
  cache_.most_bytes = 5 * fs::file_size(kept / "model.safetensors") / 2;
  EXPECT_TRUE(serves("q3"));
  EXPECT_TRUE(entries().size() == 2 && entries().contains(kept));
}

TEST_F(CachedWeights, AreDoneWithoutWhereTheyCannotBeKept) {
  const WeightCache usable = cache_;
  cache_.most_bytes = 0;
  EXPECT_FALSE(serves("q4"));
  cache_ = usable;
  cache_.least_weights = WeightCache::kQuickWeights;
  EXPECT_FALSE(serves("q4"));
  EXPECT_FALSE(fs::exists(cache_.folder));
  cache_ = usable;
  cache_.spare_disk_bytes = 1ULL << 60;
  EXPECT_FALSE(serves("q4"));
  cache_ = usable;
  cache_.folder = model_ / "config.json/weights";
  EXPECT_FALSE(serves("q4"));
}

TEST_F(CachedWeights, SurviveARivalAKillAndAnInterruption) {
  fs::path staged;
  const Poll interrupt = [&] {
    staged = only_entry();
    EXPECT_FALSE(serves("q4"));
    throw Error("interrupted");
  };
  EXPECT_TRUE(fails_with([&] { serves("q4", interrupt); }, {"interrupted"}));
  EXPECT_TRUE(entries().empty());
  fs::create_directory(staged);
  std::ofstream(staged / "model.safetensors") << "left by a killed process";
  EXPECT_TRUE(serves("q5"));
  EXPECT_NE(only_entry(), staged);
}

}  // namespace
}  // namespace strop
