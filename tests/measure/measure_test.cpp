#include <cmath>
#include <set>

#include "base/error.h"
#include "base/json.h"
#include "measure/timing.h"
#include "support/testing.h"

namespace strop {
namespace {

// Contenders advance a made-up clock, so every expected time is exact.
class Timing : public testing::Test {
 protected:
  /// Call i takes durations[i % size] seconds; a negative one fails.
  Contender taking(const std::string& name, const std::vector<double>& durations) {
    return {name, [this, name, durations, call = std::size_t{0}]() mutable {
              log += name;
              const double duration = durations[call++ % durations.size()];
              if (duration < 0) fail("wrong result");
              now += duration;
            }};
  }

  Timings time(const std::vector<Contender>& contenders, const TimingPlan& plan) {
    return time_contenders(contenders, plan, [this] {
      ++readings;
      return now;
    });
  }

  double now = 0;
  int readings = 0;
  std::string log;
};

std::vector<double> parts(const std::optional<Spread>& spread) {
  return spread ? std::vector{spread->median, spread->min, spread->max} : std::vector<double>{};
}

TEST_F(Timing, RotatesTheOrder) {
  time({taking("a", {1}), taking("b", {1}), taking("c", {1})}, {.rounds = 4});
  EXPECT_EQ(log, "abcbcacababc");
}

TEST_F(Timing, RunsEveryOrderEquallyOften) {
  const std::vector contenders = {taking("a", {1}), taking("b", {1}), taking("c", {1})};
  time(contenders, {.rounds = 12, .order = Order::kAll});
  std::multiset<std::string> orders;
  for (std::size_t start = 0; start < log.size(); start += 3) orders.insert(log.substr(start, 3));
  for (const char* order : {"abc", "acb", "bac", "bca", "cab", "cba"}) EXPECT_EQ(orders.count(order), 2U) << order;
  EXPECT_TRUE(fails_with([&] { time(contenders, {.rounds = 4, .order = Order::kAll}); }, {"multiple of 6", "4"}));
}

TEST_F(Timing, PairsRatiosByRound) {
  const Timings timings = time({taking("a", {1, 2, 8}), taking("b", {4, 1, 16})}, {.rounds = 3});
  EXPECT_EQ(parts(timings.speedup(0, 1)), (std::vector{2.0, 0.5, 4.0}));
  // The ratio of the medians would be 4 here.
  const Timings other = time({taking("a", {1, 1, 8}), taking("b", {4, 1, 16})}, {.rounds = 3});
  EXPECT_EQ(parts(other.speedup(0, 1, 10)), (std::vector{20.0, 10.0, 40.0}));
  EXPECT_EQ(parts(timings.rate(0, 16)), (std::vector{8.0, 2.0, 16.0}));
  EXPECT_EQ(parts(spread_of({4, 1, 2, 9})), (std::vector{3.0, 1.0, 9.0}));
}

TEST_F(Timing, KeepsAFailedRound) {
  const Timings timings = time({taking("a", {1}), taking("b", {2, -1, 2})}, {.rounds = 3});
  EXPECT_EQ(timings.failure(), "b failed in round 2: wrong result");
  EXPECT_EQ(parts(timings.seconds(0)), (std::vector{1.0, 1.0, 1.0}));
  EXPECT_FALSE(timings.seconds(1) || timings.rate(1, 1) || timings.speedup(0, 1) || timings.speedup(1, 0));
  const Json rounds = Json::parse(to_json(timings.raw()), "raw")["rounds"];
  EXPECT_EQ(rounds.at(1).at(0).dump(), R"({"error":"wrong result","name":"b","seconds":[]})");
  EXPECT_EQ(rounds.at(2).at(1).dump(), R"({"error":null,"name":"b","seconds":[2.0]})");
}

TEST_F(Timing, LeavesOutWarmUpAndPreparation) {
  Contender contender = taking("a", {64, 1, 2});
  contender.prepare = [this] { now += 100; };
  EXPECT_EQ(time({contender}, {.rounds = 1, .warmup_ms = 1, .samples = 2}).turns[0][0].samples,
            (std::vector{1.0, 2.0}));
}

TEST_F(Timing, ThroughputIsAMeanAndLatencyAMedian) {
  const auto seconds = [&](Mode mode) {
    return parts(time({taking("a", {1, 1, 1, 13})}, {.rounds = 1, .mode = mode, .sample_ms = 16'000}).seconds(0))[0];
  };
  EXPECT_EQ(seconds(Mode::kThroughput), 4);
  EXPECT_EQ(seconds(Mode::kLatency), 1);
}

TEST_F(Timing, FillsTheSampleWithFewClockReadings) {
  const Timings timings = time({taking("a", {0x1p-16})}, {.rounds = 1, .sample_ms = 750});
  EXPECT_EQ(parts(timings.seconds(0))[0], 0x1p-16);
  EXPECT_EQ(now, 0.75);
  EXPECT_LT(readings, 25);
}

TEST_F(Timing, RefusesAnEmptyPlan) {
  EXPECT_TRUE(fails_with([&] { time({}, {}); }, {"nothing"}));
  EXPECT_TRUE(fails_with([&] { time({taking("a", {1})}, {.rounds = 0}); }, {"round"}));
  EXPECT_TRUE(fails_with([&] { time({taking("a", {1})}, {.samples = 0}); }, {"sample"}));
  EXPECT_TRUE(fails_with([&] { time({taking("a", {1})}, {.sample_ms = -1}); }, {"-1"}));
}

Report sample_report() {
  Report rows = Report::list();
  rows.push(Report::record().add("op", "op", "世界").add("time", "time", {0.00125, Unit::kSeconds}));
  rows.push(Report::record().add("op", "op", "head").add("share", "share", {0.5, Unit::kShare}));
  return Report::record()
      .add("size", "size", {1'500'000, Unit::kBytes})
      .add("ops", "Ops", rows)
      .add("read", "read rate", {Spread{25e9, 9.5e9, 130e9}, Unit::kBytesPerSecond})
      .add("raw", Report::list(std::vector{1, 2}));
}

TEST(Report, WritesThreeFormsOfOneResult) {
  EXPECT_EQ(to_json(sample_report()),
            R"({"size":1500000,"ops":[{"op":"世界","time":0.00125},{"op":"head","share":0.5}],)"
            R"("read":{"median":25000000000.0,"min":9500000000.0,"max":130000000000.0},"raw":[1,2]})"
            "\n");
  EXPECT_EQ(to_text(sample_report()),
            "size       1.50 MB\n"
            "read rate  25.0 GB/s [9.50, 130]\n"
            "\nOps\n"
            "  op    time     share\n"
            "  世界  1.25 ms\n"
            "  head           50.0%\n");
  EXPECT_EQ(to_markdown(sample_report()),
            "- size: 1.50 MB\n"
            "- read rate: 25.0 GB/s [9.50, 130]\n"
            "\n## Ops\n\n"
            "| op | time | share |\n"
            "| --- | --- | --- |\n"
            "| 世界 | 1.25 ms |  |\n"
            "| head |  | 50.0% |\n");
}

TEST(Report, KeepsTextAsText) {
  const Report table = Report::list().push(Report::record().add("path", "path", "a|<b>*\n\x1b[0m\xff"));
  EXPECT_EQ(to_text(table), "path\na|<b>*\\n\\x1b[0m\\xff\n");
  EXPECT_EQ(to_markdown(table), "| path |\n| --- |\n| a\\|\\<b\\>\\*\\\\n\\\\x1b\\[0m\\\\xff |\n");
  EXPECT_EQ(Json::parse(to_json(table), "report").at(0)["path"].string(), "a|<b>*\n\x1b[0m\uFFFD");
  EXPECT_EQ(printable("é\xC2\x9B\xE2\x80\xAE\x7f"), "é\\u009b\\u202e\\x7f");
  EXPECT_EQ(to_json(Report::list(std::vector{std::nan(""), HUGE_VAL})), "[null,null]\n");
}

}  // namespace
}  // namespace strop
