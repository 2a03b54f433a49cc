#include "bench/ple_bench.h"

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <utility>

#include "base/error.h"
#include "base/system.h"
#include "models/token_inputs.h"
#include "runtime/open_model.h"
#include "weights/row_cache.h"

namespace strop {
namespace {

struct PleTokens {
  const char* name;
  std::vector<TokenId> sample;  ///< what a counted hot set is chosen from
  std::vector<TokenId> lookups;
};

PleTokens text_lookups(const Tokenizer& tokenizer, const std::string& sample_file, const PleWorkload& workload) {
  PleTokens tokens{"text", {}, tokens_in_file(tokenizer, workload.text, workload.text_form)};
  if (sample_file.empty()) {
    // Counting the very tokens that are looked up would flatter the hot set.
    const auto middle = tokens.lookups.begin() + std::ssize(tokens.lookups) / 2;
    tokens.sample.assign(tokens.lookups.begin(), middle);
    tokens.lookups.erase(tokens.lookups.begin(), middle);
  } else {
    tokens.sample = tokens_in_file(tokenizer, sample_file, workload.text_form);
  }
  tokens.lookups.resize(std::min<std::size_t>(tokens.lookups.size(), workload.lookups));
  return tokens;
}

PleTokens synthetic_lookups(int rows, int hot_rows, const PleWorkload& workload) {
  std::mt19937 random(0);
  PleTokens tokens{"synthetic", std::vector<TokenId>(rows), std::vector<TokenId>(workload.lookups)};
  std::iota(tokens.sample.begin(), tokens.sample.end(), 0);
  std::shuffle(tokens.sample.begin(), tokens.sample.end(), random);
  tokens.sample.resize(std::max(hot_rows, 1));
  std::bernoulli_distribution is_hot(workload.hot_share);
  for (TokenId& token : tokens.lookups) {
    token = is_hot(random) ? tokens.sample[random() % tokens.sample.size()] : static_cast<TokenId>(random() % rows);
  }
  return tokens;
}

enum class HotSet { kNone, kLearned, kCounted };

// One workload against one kind of hot set. Each pass starts from a new cache.
class PlePass {
 public:
  PlePass(const RowTable& table, RowCache::Capacity capacity, HotSet hot_set, const PleTokens& tokens,
          const PleWorkload& workload)
      : table_(table), capacity_(capacity), hot_set_(hot_set), tokens_(tokens), workload_(workload) {
    if (hot_set == HotSet::kNone) capacity_.hot = 0;
  }

  Contender contender() {
    return {fmt::format("{}, {}", tokens_.name, hot_set_name()), [this] { run(); }, [this] { prepare(); },
            [this] { finish(); }};
  }

  Report describe(const Timings& timings, std::size_t slot) const {
    const auto lookups = static_cast<double>(tokens_.lookups.size());
    const auto share = [&](std::uint64_t count) { return Report(static_cast<double>(count) / lookups, Unit::kShare); };
    return Report::record()
        .add("workload", "workload", tokens_.name)
        .add("hot_set", "hot set", hot_set_name())
        .add("lookups", "lookups", tokens_.lookups.size())
        .add("hit_rate", "hit rate", share(statistics_.hot_hits + statistics_.recent_hits))
        .add("hot_hit_rate", "in the hot set", share(statistics_.hot_hits))
        .add("lookups_per_second", "lookups per second", timings.rate(slot, lookups))
        .add("resident_bytes", "resident", {resident_bytes_, Unit::kBytes});
  }

 private:
  const char* hot_set_name() const { return std::array{"none", "learned", "counted"}[static_cast<int>(hot_set_)]; }

  void prepare() {
    cache_.reset();
    cache_ = std::make_unique<RowCache>(table_, capacity_);
    rows_.resize(std::min<std::size_t>(workload_.batch, tokens_.lookups.size()) * table_.width);
    if (hot_set_ == HotSet::kCounted) cache_->pin_frequent(tokens_.sample);
    if (workload_.cold) cache_->file().evict();
  }

  void run() {
    for (std::span<const TokenId> rest = tokens_.lookups; !rest.empty(); rest = rest.subspan(batch_.size())) {
      batch_ = rest.first(std::min<std::size_t>(rest.size(), workload_.batch));
      cache_->look_up(batch_, rows_.data());
    }
    finished_ = true;
  }

  void finish() {
    if (std::exchange(finished_, false)) {
      statistics_ = cache_->statistics();
      resident_bytes_ = cache_->resident_bytes() + rows_.size() * sizeof(float);
      check_last_batch();
    }
    cache_.reset();
    rows_ = std::vector<float>();
  }

  void check_last_batch() const {
    std::vector<std::byte> packed(table_.row_bytes());
    std::vector<float> row(table_.width);
    for (std::size_t i = 0; i < batch_.size(); ++i) {
      cache_->file().read(batch_[i], 1, packed.data());
      table_.unpack(packed.data(), row.data());
      if (std::memcmp(row.data(), &rows_[i * row.size()], row.size() * sizeof(float)) == 0) continue;
      fail("{}: the cached row of token {} differs from the file's. Did the file change?", table_.file, batch_[i]);
    }
  }

  const RowTable& table_;
  RowCache::Capacity capacity_;
  HotSet hot_set_;
  const PleTokens& tokens_;
  const PleWorkload& workload_;
  std::unique_ptr<RowCache> cache_;
  std::vector<float> rows_;
  std::span<const TokenId> batch_;
  bool finished_ = false;
  RowCache::Statistics statistics_;
  std::size_t resident_bytes_ = 0;
};

}  // namespace

Report bench_ple(const std::string& path_or_name, const LoadOptions& options, const PleWorkload& workload,
                 const TimingPlan& plan) {
  if (!(workload.hot_share >= 0 && workload.hot_share <= 1)) {
    fail("the hot share must be from 0 to 1, found {}", workload.hot_share);
  }
  if (workload.lookups < 1 || workload.batch < 1) fail("the benchmark needs at least one lookup, and one in a batch");
  if (workload.text.empty() && !options.ple_text.empty()) fail("--ple-text needs --text, the text to look up");
  const OpenedModel opened = open_model(path_or_name, options);
  const std::filesystem::path& folder = opened.checkpoint.folder();
  const ModelGraph& model = opened.graph;
  if (!model.ple_table) {
    fail("{}: this {} model has no per-layer embeddings. Use one that has, such as Gemma 4 E2B or E4B", folder.string(),
         model.architecture);
  }
  const RowTable& table = *model.ple_table;
  const RowCache::Capacity capacity = RowCache::capacity_for(table, options.ple_hot);
  std::vector<PleTokens> workloads;
  if (!workload.text.empty())
    workloads.push_back(text_lookups(Tokenizer(opened.checkpoint.location().tokenizer()), options.ple_text, workload));
  workloads.push_back(synthetic_lookups(table.rows, capacity.hot, workload));

  std::list<PlePass> passes;
  std::vector<Contender> contenders;
  for (const PleTokens& tokens : workloads) {
    for (const HotSet hot_set : {HotSet::kNone, HotSet::kLearned, HotSet::kCounted}) {
      contenders.push_back(passes.emplace_back(table, capacity, hot_set, tokens, workload).contender());
    }
  }
  const Timings timings = time_contenders(contenders, plan);
  if (const std::optional<std::string> failure = timings.failure()) throw Error(*failure);

  Report results = Report::list();
  std::size_t slot = 0;
  for (const PlePass& pass : passes) results.push(pass.describe(timings, slot++));
  return Report::record()
      .add("model", "model", path_or_name)
      .add("format", "rows held as", info(table.format).name)
      .add("stored_format", "rows stored as", info(table.stored).name)
      .add("table_bytes", "whole table", {table.bytes(), Unit::kBytes})
      .add("hot_rows", "hot rows", capacity.hot)
      .add("recent_rows", "recent rows", capacity.recent)
      .add("hot_share", "synthetic hot share", {workload.hot_share, Unit::kShare})
      .add("batch", "tokens at a time", workload.batch)
      .add("cold", "cold file", workload.cold)
      .add("peak_bytes", "process's peak resident", {peak_resident_bytes(), Unit::kBytes})
      .add("results", "Lookups, median [min, max]", results)
      .add("timings", timings.raw());
}

}  // namespace strop
