#include "measure/timing.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>

#include "base/error.h"

namespace strop {
namespace {

using Clock = std::function<double()>;

constexpr std::size_t kMaxPermuted = 6;

void check(const TimingPlan& plan, std::size_t contenders) {
  if (contenders == 0) fail("there is nothing to time");
  if (plan.rounds < 1) fail("timing needs at least 1 round, not {}", plan.rounds);
  if (plan.samples < 1) fail("timing needs at least 1 sample, not {}", plan.samples);
  for (const int ms : {plan.warmup_ms, plan.sample_ms}) {
    if (ms < 0) fail("warm-up and sample times must be 0 ms or more, not {}", ms);
  }
  if (plan.order != Order::kAll) return;
  if (contenders > kMaxPermuted) fail("{} contenders have too many orders; rotate them instead", contenders);
  int orders = 1;
  for (int i = 2; i <= static_cast<int>(contenders); ++i) orders *= i;
  if (plan.rounds % orders != 0) {
    fail("{} contenders have {} orders, so the rounds must be a multiple of {}, not {}", contenders, orders, orders,
         plan.rounds);
  }
}

double time_one_call(const Contender& contender, const Clock& clock) {
  if (contender.prepare) contender.prepare();
  const double start = clock();
  contender.call();
  return clock() - start;
}

// Batches grow, so that reading the clock costs nothing even beside a call of a few nanoseconds.
double sample_back_to_back(const Contender& contender, double seconds, const Clock& clock) {
  const double start = clock();
  std::int64_t calls = 0;
  for (std::int64_t batch = 1;;) {
    for (std::int64_t i = 0; i < batch; ++i) contender.call();
    calls += batch;
    const double elapsed = clock() - start;
    const auto done = static_cast<double>(calls);
    if (elapsed >= seconds) return elapsed / done;
    batch = static_cast<std::int64_t>(elapsed * 2 < seconds ? done : std::ceil(done * (seconds - elapsed) / elapsed));
  }
}

double sample(const Contender& contender, Mode mode, double seconds, const Clock& clock) {
  if (mode == Mode::kThroughput && !contender.prepare) return sample_back_to_back(contender, seconds, clock);
  std::vector<double> calls;
  double total = 0;
  // Preparation counts towards the length, or a slow one beside a quick call would repeat for hours.
  for (const double start = clock(); calls.empty() || clock() - start < seconds;) {
    total += calls.emplace_back(time_one_call(contender, clock));
  }
  return mode == Mode::kLatency ? spread_of(calls).median : total / static_cast<double>(calls.size());
}

Turn take_turn(const Contender& contender, const TimingPlan& plan, const Clock& clock) {
  Turn turn;
  try {
    if (plan.warmup_ms > 0) sample(contender, plan.mode, plan.warmup_ms / 1e3, clock);
    for (int i = 0; i < plan.samples; ++i) {
      turn.samples.push_back(sample(contender, plan.mode, plan.sample_ms / 1e3, clock));
    }
    if (contender.finish) contender.finish();
  } catch (const Error& error) {
    turn.error = error.what();
  }
  return turn;
}

// Empty if any turn failed.
std::vector<double> round_seconds(const std::vector<Turn>& turns) {
  std::vector<double> seconds;
  for (const Turn& turn : turns) {
    if (turn.error) return {};
    seconds.push_back(spread_of(turn.samples).median);
  }
  return seconds;
}

std::optional<Spread> spread_if_complete(std::vector<double> values) {
  if (values.empty()) return std::nullopt;
  return spread_of(std::move(values));
}

}  // namespace

Spread spread_of(std::vector<double> values) {
  std::ranges::sort(values);
  return {(values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2, values.front(), values.back()};
}

Timings time_contenders(std::span<const Contender> contenders, const TimingPlan& plan, const Clock& clock) {
  check(plan, contenders.size());
  Timings timings{.plan = plan};
  for (const Contender& contender : contenders) timings.names.push_back(contender.name);
  timings.turns.resize(contenders.size());
  std::vector<std::size_t> order(contenders.size());
  std::iota(order.begin(), order.end(), 0);
  for (int round = 0; round < plan.rounds; ++round) {
    timings.orders.push_back(order);
    for (const std::size_t index : order) timings.turns[index].push_back(take_turn(contenders[index], plan, clock));
    if (plan.order == Order::kAll) {
      std::ranges::next_permutation(order);
    } else {
      std::rotate(order.begin(), order.begin() + 1, order.end());
    }
  }
  return timings;
}

std::optional<std::string> Timings::failure() const {
  for (std::size_t round = 0; round < orders.size(); ++round) {
    for (const std::size_t index : orders[round]) {
      const auto& error = turns[index][round].error;
      if (error) return fmt::format("{} failed in round {}: {}", names[index], round + 1, *error);
    }
  }
  return std::nullopt;
}

std::optional<Spread> Timings::seconds(std::size_t contender) const {
  return spread_if_complete(round_seconds(turns.at(contender)));
}

std::optional<Spread> Timings::rate(std::size_t contender, double work) const {
  std::vector<double> values = round_seconds(turns.at(contender));
  for (double& value : values) value = work / value;
  return spread_if_complete(std::move(values));
}

std::optional<Spread> Timings::speedup(std::size_t contender, std::size_t baseline, double scale) const {
  const std::vector<double> own = round_seconds(turns.at(contender));
  if (own.empty()) return std::nullopt;
  std::vector<double> ratios = round_seconds(turns.at(baseline));
  for (std::size_t round = 0; round < ratios.size(); ++round) ratios[round] *= scale / own[round];
  return spread_if_complete(std::move(ratios));
}

Report Timings::raw() const {
  Report rounds = Report::list();
  for (std::size_t round = 0; round < orders.size(); ++round) {
    Report in_order = Report::list();
    for (const std::size_t index : orders[round]) {
      const Turn& turn = turns[index][round];
      in_order.push(Report::record()
                        .add("name", names[index])
                        .add("seconds", Report::list(turn.samples))
                        .add("error", turn.error));
    }
    rounds.push(in_order);
  }
  return Report::record()
      .add("order", plan.order == Order::kAll ? "all" : "rotated")
      .add("mode", plan.mode == Mode::kLatency ? "latency" : "throughput")
      .add("warmup_ms", plan.warmup_ms)
      .add("samples", plan.samples)
      .add("sample_ms", plan.sample_ms)
      .add("rounds", rounds);
}

}  // namespace strop
