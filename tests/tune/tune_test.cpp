#include <algorithm>
#include <atomic>
#include <cmath>
#include <thread>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/mapped_file.h"
#include "cpu/active_tuning.h"
#include "cpu/backend.h"
#include "cpu/tune_workload.h"
#include "models/model_graph.h"
#include "support/numeric.h"
#include "support/testing.h"
#include "tune/tune_candidates.h"
#include "tune/tune_model.h"
#include "tune/tune_replay.h"
#include "tune/tuning_writer.h"

namespace strop::tune {
namespace {

using cpu::Matmul;
using cpu::Schedule;
using cpu::Tuning;

constexpr Matmul kGemm{7, 37, 45};
constexpr Matmul kPacked{5, 40, 70, WeightFormat::kQ4};

// A schedule's prefetch distance selects what the rigged kernels do.
enum Rig { kIdle = 1001, kOneWrong, kOneNan, kLastBit, kCounted };
std::atomic<int> counted_calls = 0;

template <WeightFormat Format>
void rigged_multiply(const cpu::Product& p, cpu::Tile tile, std::byte* scratch) {
  if (tile.prefetch == kIdle) return;
  cpu::kernels().multiply[static_cast<int>(Format)](p, tile, scratch);
  float& value = p.output[(p.rows - 1) * p.output_stride];
  if (tile.prefetch == kOneWrong) value -= 0.01F;
  if (tile.prefetch == kOneNan) value = NAN;
  if (tile.prefetch == kLastBit) value = std::nextafter(value, INFINITY);
  if (tile.prefetch == kCounted) ++counted_calls;
}

std::string text_of(const std::filesystem::path& path) { return std::string(MappedFile(path).text()); }

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  return text.replace(text.find(from), from.size(), to);
}

Schedule random_schedule(std::mt19937& random) {
  const auto pick = [&](int low, int high) { return random_int(random, low, high); };
  return {{pick(1, 8), 16 * pick(1, 5), pick(0, 1) == 1, pick(0, 300)},
          pick(1, 300),
          16 * pick(1, 9),
          32 * pick(1, 4),
          pick(0, 1) == 1,
          static_cast<cpu::Split>(pick(0, 2))};
}

class Tuner : public testing::Test {
 protected:
  Tuner() {
    rigged_.multiply[static_cast<int>(WeightFormat::kF32)] = rigged_multiply<WeightFormat::kF32>;
    rigged_.multiply[static_cast<int>(WeightFormat::kQ4)] = rigged_multiply<WeightFormat::kQ4>;
    rigged_.multiply[static_cast<int>(WeightFormat::kQ6)] =
        rigged_multiply<WeightFormat::kQ6>;  // the head of a q4 model
  }

  void give(const std::string& candidates) { search_.config = folder_.write("config.json", candidates).string(); }

  /// A finished search that chose this prefetch distance for every matmul.
  Tuning chosen(const std::vector<Matmul>& matmuls, int prefetch, const std::optional<std::string>& verdict = {}) {
    Tuning tuning{cpu::TuningTarget::here(2), true};
    for (const Matmul& matmul : matmuls) {
      tuning.entries.push_back({matmul, matmul.untuned(2), verdict});
      tuning.entries.back().schedule.tile.prefetch = prefetch;
    }
    write_tuning(file_, tuning);
    return tuning;
  }

  Json replay_results() const { return Json::read(replay_.folder / "results.json"); }

  TempFolder folder_;
  std::filesystem::path file_ = folder_.path() / "search/tuning.json";
  cpu::Kernels rigged_ = cpu::kernels();
  SearchRequest search_{
      .matmuls = {kGemm, kPacked}, .budget_seconds = 0.2, .threads = 2, .folder = file_.parent_path()};
  ReplayRequest replay_{.tuning = file_, .folder = folder_.path() / "replay", .plan = {.rounds = 6}};
};

TEST_F(Tuner, AWrongKernelCannotWin) {
  give(R"([{"prefetch": 1001}, {"prefetch": 1002}, {"prefetch": 1003}, {"prefetch": 1004},
           {"unpack": true, "block_columns": 1048576, "block_depth": 1048576}])");
  search_.kernels = &rigged_;
  search_.budget_seconds = 1000;
  search(search_);
  for (const Json& matmul : Json::read(search_.folder / "results.json")["matmuls"].elements()) {
    EXPECT_EQ(matmul["selected"].integer(), 0);
    std::size_t index = 1;
    for (const char* cause : {"nan,", "fp64 oracle", "nan,", "bits differ", "scratch memory"}) {
      const Json candidate = matmul["candidates"].at(index++);
      EXPECT_EQ(candidate["status"].string(), "failed");
      EXPECT_NE(candidate["failure"].string().find(cause), std::string::npos) << candidate.dump();
    }
  }
  EXPECT_NE(text_of(search_.folder / "results.md").find("fp64 oracle"), std::string::npos);
}

TEST_F(Tuner, AWrongDefaultLeavesTheSearchUnfinished) {
  rigged_.multiply[0] = [](const cpu::Product&, cpu::Tile, std::byte*) {};
  search_.kernels = &rigged_;
  EXPECT_TRUE(fails_with([&] { search(search_); }, {"default schedule fails on 7x37x45"}));
  EXPECT_FALSE(Tuning::read(file_).complete);
}

TEST_F(Tuner, EveryFormatMeetsTheToleranceOnRandomSchedules) {
  std::mt19937 random(3);
  for (const cpu::Kernels* kernels : every_isa()) {
    for (int format = -1; format <= static_cast<int>(WeightFormat::kTernary); ++format) {
      Matmul matmul{random_int(random, 1, 20), random_int(random, 1, 50), random_int(random, 1, 100)};
      if (format >= 0) matmul.weights = static_cast<WeightFormat>(format);
      const auto workload = Workload::make(matmul, *kernels, 2);
      EXPECT_EQ(workload->check_bits(workload->call(matmul.untuned(2), 2)), std::nullopt) << matmul.name();
      for (int trial = 0; trial < 8; ++trial) {
        EXPECT_EQ(workload->check_bits(workload->call(random_schedule(random), 1)), std::nullopt) << matmul.name();
      }
    }
  }
  const Matmul deep{8, 16, 100'000};
  const auto workload = Workload::make(deep, cpu::kernels(), 2);
  EXPECT_EQ(workload->check_values(workload->call(deep.untuned(2), 1)), std::nullopt);
}

TEST_F(Tuner, DefaultsAndGeneratedCandidatesCanBeReadBack) {
  std::mt19937 random(4);
  const auto size = [&] { return random_int(random, 1, 1 << random_int(random, 0, 15)); };
  for (int trial = 0; trial < 60; ++trial) {
    Matmul matmul{size(), size(), size()};
    if (trial % 2 == 1)
      matmul = {1 + size() % 256, size(), size(),
                static_cast<WeightFormat>(size() % static_cast<int>(WeightFormat::kQ4_1))};
    const int threads = random_int(random, 1, 9);
    std::vector<Schedule> schedules = neighbours(matmul, matmul.untuned(threads), threads);
    EXPECT_GE(schedules.size(), 3U);
    schedules.push_back(matmul.untuned(threads));
    for (const Schedule& schedule : schedules) {
      EXPECT_TRUE(same_schedule(cpu::read_schedule(Json::parse(to_json(describe(schedule)), matmul.name())), schedule));
      EXPECT_LE(working_bytes(matmul, schedule), cpu::kMaxWorkingBytes);
    }
  }
}

TEST_F(Tuner, AnInterruptedSearchResumes) {
  give(R"([{"prefetch": 1}, {"prefetch": 3}, {"prefetch": 5}, {"prefetch": 7}, {"prefetch": 9}, {"prefetch": 11}])");
  search_.budget_seconds = 1000;
  search_.matmuls = {kGemm};
  search_.progress = [](double done, std::string_view) {
    if (done > 0) throw Error("interrupted");
  };
  EXPECT_TRUE(fails_with([&] { search(search_); }, {"interrupted"}));
  const std::vector<Trial> saved = SearchLog::unfinished_in(search_.folder)->matmuls[0].trials;
  ASSERT_EQ(saved.size(), 6U);
  EXPECT_TRUE(fails_with([&] { replay(replay_); }, {"tuning.json", "unfinished"}));

  search_.progress = nullptr;
  SearchRequest other = search_;
  other.matmuls = {kPacked};
  EXPECT_TRUE(fails_with([&] { search(other); }, {"results.json", "other matmuls"}));
  other = search_;
  other.config.reset();
  EXPECT_TRUE(fails_with([&] { search(other); }, {"other candidates"}));
  other = search_;
  other.threads = 1;
  EXPECT_TRUE(fails_with([&] { search(other); }, {"threads (2, not 1)"}));

  const std::vector<Trial> trials = search(search_).matmuls[0].trials;
  ASSERT_EQ(trials.size(), 7U);
  for (std::size_t i = 1; i < saved.size(); ++i) EXPECT_EQ(trials[i].speedups, saved[i].speedups);
  EXPECT_GT(trials.back().score(), 0);
  EXPECT_TRUE(Tuning::read(file_).complete);

  folder_.write("search/results.json", "{\"kind\": \"sea");
  EXPECT_TRUE(fails_with([&] { search(search_); }, {"results.json", "cannot resume"}));
}

TEST_F(Tuner, ASpentBudgetKeepsTheDefault) {
  give(R"({"candidates": [{"prefetch": 1}]})");
  search_.budget_seconds = 1e-9;
  search(search_);
  EXPECT_TRUE(same_schedule(Tuning::read(file_).entries[1].schedule, kPacked.untuned(2)));
  const Json matmul = Json::read(search_.folder / "results.json")["matmuls"].at(1);
  EXPECT_EQ(matmul["candidates"].at(1)["status"].string(), "out of time");
}

TEST_F(Tuner, RefusesABadConfig) {
  for (const auto& [config, cause] : {std::pair{"[]", "list of 1 to"},
                                      {R"({"tile_rows": 4})", "candidates must be a list"},
                                      {"[3]", "[0] must be an object"},
                                      {R"([{"tile_row": 4}])", "[0].tile_row is not a field"},
                                      {R"([{"tile_rows": 0}])", "must be from 1 to"},
                                      {R"([{"tile_columns": 24}])", "multiple of 16"},
                                      {R"([{"block_rows": -1}])", "must be from 1 to"},
                                      {R"([{"block_columns": 40}])", "multiple of 16"},
                                      {R"([{}, {"block_depth": 48}])", "[1].block_depth must be a multiple of 32"},
                                      {R"([{"block_depth": 4294967296}])", "must be from 32 to"},
                                      {R"([{"prefetch": -1}])", "must be from 0 to"},
                                      {R"([{"unpack": 1}])", "true or false"},
                                      {R"([{"split": "depth"}])", "\"rows\""}}) {
    give(config);
    EXPECT_TRUE(fails_with([&] { search(search_); }, {"config.json", cause}));
  }
}

TEST_F(Tuner, ParsesShapes) {
  EXPECT_EQ(parse_shape("7x37X45"), kGemm);
  for (const char* text : {"", "7x37", "7x37x", "x7x37", "7x37x45x1", "0x1x1", "-1x1x1", "1x-1x1", "1.5x1x1",
                           "99999999999x1x1", "100000x100000x1"}) {
    EXPECT_EQ(parse_shape(text), std::nullopt) << text;
  }
}

TEST_F(Tuner, ReplayRunsEveryOrderAndKeepsTheChoices) {
  search(search_);
  const std::string searched = text_of(file_);
  replay_.vendor = [](int threads) { return load_vendor(std::nullopt, threads); };
  replay_.plan.samples = 2;
  EXPECT_EQ(replay(replay_).failure, std::nullopt);
  EXPECT_EQ(text_of(file_), searched);
  const Tuning judged = Tuning::read(replay_.folder / "tuning.json");
  EXPECT_EQ(checksum_of(judged), Tuning::read(file_).checksum);
  EXPECT_EQ(judged.obstacle(2), std::nullopt);
  for (const char* mode : {"throughput", "latency"}) {
    std::vector<std::string> orders;
    for (const Json& round : replay_results()[mode].at(0)["timings"]["rounds"].elements()) {
      orders.emplace_back();
      for (const Json& turn : round.elements()) {
        orders.back() += turn["name"].string().front();
        EXPECT_EQ(turn["seconds"].size(), 2U);
      }
    }
    EXPECT_EQ(orders, (std::vector<std::string>{"dsv", "dvs", "sdv", "svd", "vds", "vsd"}));
    EXPECT_FALSE(replay_results()[mode].at(1).contains("vendor"));
  }
}

TEST_F(Tuner, EachRefusalOfReplayFires) {
  const auto refuses = [&](std::string_view cause) {
    return fails_with([&] { replay(replay_); }, {file_.string(), cause});
  };
  EXPECT_TRUE(refuses("cannot open"));
  const Tuning good = chosen({kGemm, {8, 8, 8}}, 77);
  const std::string text = text_of(file_);
  const auto edited = [&](std::string_view from, std::string_view to, std::string_view cause) {
    write_atomically(file_, replaced(text, from, to));
    return refuses(cause);
  };
  EXPECT_TRUE(edited(R"("cpu":")", R"("cpu":"old )", "another CPU"));
  EXPECT_TRUE(edited(R"("isa":")", R"("isa":"old )", "another ISA"));
  EXPECT_TRUE(edited(R"("kernel_hash":")", R"("kernel_hash":"0)", "another build"));
  EXPECT_TRUE(edited(R"("complete":true)", R"("complete":false)", "unfinished"));
  EXPECT_TRUE(edited(R"("version":1)", R"("version":2)", "newer Strop"));
  EXPECT_TRUE(edited("strop-tuning", "other", "not a tuning.json"));
  EXPECT_TRUE(edited(R"("prefetch":77)", R"("prefetch":78)", "damaged"));
  EXPECT_TRUE(edited(R"("prefetch":77,)", "", "prefetch is missing"));
  EXPECT_TRUE(edited(R"("weights":null)", R"("weights":"q0")", "weight format"));
  EXPECT_TRUE(edited("]}", "", "not valid JSON"));

  Tuning tuning = good;
  tuning.entries[0].schedule = {{6, 16}, 1, 1 << 24, 1 << 24, true};
  write_tuning(file_, tuning);
  EXPECT_TRUE(refuses("scratch memory"));
  write_tuning(file_, good);
  replay_.threads = 3;
  EXPECT_TRUE(refuses("threads (2, not 3)"));
  replay_.threads.reset();
  replay_.shapes = {kGemm, {9, 9, 9}};
  EXPECT_TRUE(refuses("9x9x9 is missing"));
  replay_.plan.rounds = 4;
  EXPECT_TRUE(fails_with([&] { replay(replay_); }, {"multiple of 6"}));
  EXPECT_FALSE(std::filesystem::exists(replay_.folder));
}

TEST_F(Tuner, OneFailedRoundMakesItsRowIncomplete) {
  chosen({kGemm, {8, 8, 8}}, 77);
  int calls = 0;
  replay_.vendor = [&](int threads) {
    Vendor vendor = load_vendor(std::nullopt, threads).value();
    vendor.multiply = [&calls, multiply = vendor.multiply](const cpu::Gemm& gemm) {
      // The first call is the check.
      if (++calls == 4) fail("it gave up");
      multiply(gemm);
    };
    return vendor;
  };
  EXPECT_EQ(replay(replay_).failure, "7x37x45 is INCOMPLETE: vendor failed in round 3: it gave up");
  const Tuning judged = Tuning::read(replay_.folder / "tuning.json");
  EXPECT_EQ(judged.entries[0].verdict, "INCOMPLETE");
  EXPECT_NE(judged.entries[1].verdict, "INCOMPLETE");
  const Json row = replay_results()["throughput"].at(0);
  EXPECT_TRUE(row["selected_over_vendor"].is_null());
  EXPECT_EQ(row["timings"]["rounds"].size(), 6U);
}

TEST_F(Tuner, ReplayChecksTheSelectedOutputAgain) {
  chosen({kGemm}, kIdle);
  replay_.kernels = &rigged_;
  EXPECT_NE(replay(replay_).failure.value().find("selected failed in round 1: wrong output"), std::string::npos);
}

TEST_F(Tuner, VerdictsNeedEveryRound) {
  EXPECT_EQ(verdict_of(Spread{1.2, 1.01, 1.3}), "faster");
  EXPECT_EQ(verdict_of(Spread{1.2, 1, 1.3}), "unclear");
  EXPECT_EQ(verdict_of(Spread{0.8, 0.7, 1.01}), "unclear");
  EXPECT_EQ(verdict_of(Spread{0.8, 0.7, 0.99}), "slower");
  EXPECT_EQ(overall_verdict("faster", "unclear"), "faster");
  EXPECT_EQ(overall_verdict("faster", "slower"), "unclear");
  EXPECT_EQ(overall_verdict("unclear", "faster"), "unclear");
  EXPECT_EQ(overall_verdict("faster", verdict_of(std::nullopt)), "INCOMPLETE");
}

TEST_F(Tuner, WaitsForASpinningThread) {
  std::atomic<bool> done = false;
  std::thread spinner([&] {
    for (const double start = now_seconds(); now_seconds() - start < 0.05;) std::this_thread::yield();
    done = true;
  });
  wait_for_idle_threads();
  EXPECT_TRUE(done);
  spinner.join();
}

TEST_F(Tuner, OpensVersionOneAndKeysAddedLater) {
  const std::string text = text_of(test_data("tuning/version-1.json"));
  const std::string later =
      replaced(replaced(text, R"("isa")", R"("new":[1],"isa")"), R"("split")", R"("new":2,"split")");
  for (const std::string& content : {text, later}) {
    const Tuning tuning = Tuning::read(folder_.write("old.json", content));
    EXPECT_EQ(tuning.target.difference({"AMD EPYC", "avx2", 2, "0123456789abcdef"}), std::nullopt);
    ASSERT_EQ(tuning.entries.size(), 3U);
    EXPECT_EQ(tuning.entries[0].matmul, (Matmul{127, 193, 61}));
    EXPECT_TRUE(same_schedule(tuning.entries[0].schedule, {{3, 32, false, 8}, 66, 208, 64, true, cpu::Split::kRows}));
    EXPECT_EQ(tuning.entries[1].matmul, (Matmul{1, 576, 1536, WeightFormat::kQ4}));
    EXPECT_EQ(std::ranges::count_if(tuning.entries, &Tuning::Entry::proven), 1);
  }
}

TEST_F(Tuner, TheEngineRunsOnlyEntriesFoundFaster) {
  const std::string path = test_data("models/llama").string();
  const std::vector<Matmul> matmuls = matmuls_of_model(path, {.weights = "q4"});
  // Query and output, key and value, gate and up, and down, in each phase; the head has one row in both.
  EXPECT_EQ(matmuls.size(), 9U);
  const Checkpoint checkpoint(path);
  const ModelGraph model = describe_model(checkpoint, {.weights = "q4"});
  const auto tuned_calls = [&](int threads) {
    const auto backend = cpu::make_backend(model.graph, model.sources, rigged_, threads, {}, file_.string());
    std::vector<float> logits(model.dimensions.vocab_size);
    float* output = logits.data();
    const TokenId token = 1;
    backend->prepare(compile(model.graph, {1, {model.logits}}))->run({{&token, 1}, 0, {&output, 1}});
    return counted_calls.exchange(0);
  };
  testing::internal::CaptureStderr();
  chosen(matmuls, kCounted, "faster");
  EXPECT_GE(tuned_calls(2), 2 * 7 + 1);
  EXPECT_EQ(tuned_calls(1) + tuned_calls(1), 0);
  for (const char* verdict : {"unclear", "slower", "INCOMPLETE"}) {
    chosen(matmuls, kCounted, verdict);
    EXPECT_EQ(tuned_calls(2), 0);
  }
  chosen(matmuls, kCounted);
  EXPECT_EQ(tuned_calls(2), 0);
  const std::string warnings = testing::internal::GetCapturedStderr();
  EXPECT_EQ(std::ranges::count(warnings, '\n'), 2) << warnings;
  EXPECT_LT(warnings.find("stale"), warnings.find("not been replayed"));
}

TEST_F(Tuner, ChangesNoBitOfTheLogits) {
  std::mt19937 random(5);
  std::vector<TokenId> ids(Backend::kMaxRows + 1);
  for (TokenId& id : ids) id = random_int(random, 0, 200);
  const std::string path = test_data("models/llama").string();
  for (const char* weights : {"exact", "q8", "q4"}) {
    const auto logits = [&](const std::string& tuning) {
      const Model model(path, {.weights = weights, .threads = 2, .tuning = tuning});
      std::vector<float> out(ids.size() * model.vocab_size());
      model.logits(ids, out);
      return out;
    };
    const std::vector<float> untuned = logits("none");
    Tuning tuning = chosen(matmuls_of_model(path, {.weights = weights}), 0, "faster");
    for (int trial = 0; trial < 3; ++trial) {
      for (Tuning::Entry& entry : tuning.entries) entry.schedule = random_schedule(random);
      write_tuning(file_, tuning);
      EXPECT_TRUE(same_bits(logits(file_.string()), untuned)) << weights;
    }
  }
}

TEST_F(Tuner, InstallingKeepsOtherMatmuls) {
  const auto prefetch_of = [](const Matmul& matmul) {
    return cpu::load_schedules("", 2).choose(matmul, 2).tile.prefetch;
  };
  chosen({kGemm, kPacked}, 77, "faster");
  install(file_);
  chosen({kGemm}, 78, "slower");
  install(file_);
  EXPECT_EQ(prefetch_of(kPacked), 77);
  EXPECT_EQ(prefetch_of(kGemm), kGemm.untuned(2).tile.prefetch);
  EXPECT_TRUE(cpu::load_schedules("none", 2).empty());
  chosen({kGemm}, 79);
  EXPECT_TRUE(fails_with([&] { install(file_); }, {"not been replayed"}));
  std::filesystem::remove(cpu::installed_tuning_path().value());
}

TEST_F(Tuner, AFailedWriteLeavesNothingBehind) {
  const auto taken = folder_.write("out/taken/file", "old").parent_path();
  EXPECT_TRUE(fails_with([&] { write_atomically(taken, "new"); }, {"taken", "cannot write"}));
  EXPECT_TRUE(fails_with([&] { write_atomically(taken / "file/below", "new"); }, {"cannot create"}));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(taken.parent_path()), {}), 1);
  write_atomically(taken / "file", "new");
  EXPECT_EQ(text_of(taken / "file"), "new");
}

}  // namespace
}  // namespace strop::tune
