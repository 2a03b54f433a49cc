#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/report.h"

#include "base/system.h"

namespace strop {

struct Contender {
  std::string name;
  /// The work. An Error thrown here or in `prepare` fails this contender's round; other exceptions end the run.
  std::function<void()> call;
  /// Optional, untimed, before every call. With it, calls are timed one by one in either mode.
  std::function<void()> prepare;
  /// Optional, untimed, after each turn.
  std::function<void()> finish;
};

enum class Order {
  kRotated,  ///< round r starts with contender r
  kAll,      ///< every permutation equally often, so the rounds must be a multiple of their number
};

enum class Mode {
  kThroughput,  ///< a sample is the mean of back-to-back calls
  kLatency,     ///< a sample is the median of calls that were timed one by one
};

struct TimingPlan {
  int rounds = 5;
  Order order = Order::kRotated;
  Mode mode = Mode::kThroughput;
  int warmup_ms = 0;  ///< untimed calls at the start of each turn
  int samples = 1;    ///< per turn
  int sample_ms = 0;  ///< a sample lasts at least this long, and at least one call
};

/// One contender's part of one round.
struct Turn {
  std::vector<double> samples;  ///< seconds per call
  std::optional<std::string> error;
};

struct Timings {
  TimingPlan plan;
  std::vector<std::string> names;
  std::vector<std::vector<std::size_t>> orders;  ///< [round]: the contenders in the order they ran
  std::vector<std::vector<Turn>> turns;          ///< [contender][round]

  /// The first failure, with its contender and round.
  std::optional<std::string> failure() const;

  // A turn counts as the median of its samples. If a turn that they need has failed, these return nothing: a summary
  // of the remaining rounds would hide it.
  std::optional<Spread> seconds(std::size_t contender) const;
  /// `work` per second.
  std::optional<Spread> rate(std::size_t contender, double work) const;
  /// `scale` times the baseline's seconds over the contender's, paired by round. Above 1 the contender is faster.
  std::optional<Spread> speedup(std::size_t contender, std::size_t baseline, double scale = 1) const;

  /// The plan, the orders and every raw sample.
  Report raw() const;
};

Timings time_contenders(std::span<const Contender> contenders, const TimingPlan& plan,
                        const std::function<double()>& clock = now_seconds);

/// `values` must not be empty.
Spread spread_of(std::vector<double> values);

}  // namespace strop
