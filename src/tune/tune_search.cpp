#include "tune/tune_search.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "base/error.h"
#include "cpu/tune_workload.h"
#include "measure/timing.h"
#include "tune/tune_candidates.h"
#include "tune/tune_device.h"
#include "tune/tuning_writer.h"

namespace strop::tune {
namespace {

using cpu::Matmul;
using cpu::Schedule;
using Indices = std::vector<std::size_t>;

constexpr std::size_t kHeatSize = 5;
constexpr std::size_t kMostGenerated = 120;
// The rest of a matmul's time is for the final.
constexpr double kShareOfHeats = 0.75;
constexpr int kMostFinalLaps = 4;
// A smaller gain is not worth leaving the default for.
constexpr double kLeastGain = 1.005;

// Climbs from the default in heats of a few candidates, then times the leaders again: the best score of many is
// partly luck.
class MatmulSearch {
 public:
  MatmulSearch(MatmulLog& log, const std::vector<Schedule>* given, const cpu::Kernels& kernels,
               const cpu::TuningTarget& target, double allowance)
      : log_(log),
        given_(given),
        threads_(target.threads),
        allowance_(allowance),
        start_(now_seconds() - log.seconds),
        workload_(Workload::make(log.matmul, kernels, target.threads, target.device)) {
    const Schedule untuned = untuned_for(target, log.matmul);
    if (log.trials.empty()) log.trials.emplace_back();
    log.trials[0] = {untuned};
    default_call_ = checked_call(log.trials[0]);
    // Few candidates get longer samples. Each takes a turn in every round of its heat.
    const std::size_t turns = (given == nullptr ? kMostGenerated : given->size() + kHeatSize) * (kHeatSize + 1) * 2;
    sample_ms_ = static_cast<int>(std::clamp(1e3 * allowance / static_cast<double>(turns), 0.0, 10.0));
  }

  /// False once the time or the candidates have run out.
  bool run_heat() {
    if (elapsed() >= kShareOfHeats * allowance_) return false;
    Indices heat;
    for (const Schedule& schedule : untried(kHeatSize)) {
      heat.push_back(log_.trials.size());
      log_.trials.push_back({schedule});
    }
    race(heat, &Trial::speedups);
    return !heat.empty();
  }

  void run_final() {
    Indices leaders = ranking();
    std::erase_if(leaders, [&](std::size_t index) { return index == 0 || log_.trials[index].score() < kLeastGain; });
    leaders.resize(std::min(leaders.size(), kHeatSize));
    for (int lap = 0; lap < kMostFinalLaps && (lap == 0 || elapsed() < allowance_); ++lap) {
      race(leaders, &Trial::final_speedups);
    }
    log_.selected = 0;
    double best = kLeastGain;
    for (const std::size_t index : leaders) {
      const Trial& trial = log_.trials[index];
      if (trial.failure || spread_of(trial.final_speedups).median < best) continue;
      best = spread_of(trial.final_speedups).median;
      log_.selected = index;
    }
    if (given_ == nullptr) return;
    for (const Schedule& schedule : untried(given_->size())) log_.trials.push_back({schedule});
  }

 private:
  double elapsed() const { return now_seconds() - start_; }

  // Empty if the candidate fails.
  Workload::Call checked_call(Trial& trial) {
    if (trial.failure) return {};
    if (working_bytes(log_.matmul, trial.schedule) > cpu::kMaxWorkingBytes) {
      trial.failure = fmt::format("it needs more than {} MiB of scratch memory", cpu::kMaxWorkingBytes >> 20);
      return {};
    }
    Workload::Call call;
    try {
      call = workload_->call(trial.schedule, workload_->burst());
      trial.failure = workload_->check_bits(call);
    } catch (const Error& error) {
      trial.failure = error.what();
    }
    return trial.failure ? nullptr : call;
  }

  // The trials that passed, the fastest first.
  Indices ranking() const {
    std::vector<double> scores{1};
    for (std::size_t index = 1; index < log_.trials.size(); ++index) scores.push_back(log_.trials[index].score());
    Indices order(scores.size());
    std::iota(order.begin(), order.end(), 0);
    std::erase_if(order, [&](std::size_t index) { return scores[index] <= 0; });
    std::ranges::stable_sort(order, [&](std::size_t a, std::size_t b) { return scores[a] > scores[b]; });
    return order;
  }

  std::vector<Schedule> untried(std::size_t most) const {
    std::vector<Schedule> found;
    const auto offer = [&](const std::vector<Schedule>& schedules) {
      for (const Schedule& schedule : schedules) {
        if (found.size() == most) return;
        const auto same = [&](const Schedule& other) { return same_schedule(other, schedule); };
        if (std::ranges::none_of(log_.trials, same, &Trial::schedule) && std::ranges::none_of(found, same)) {
          found.push_back(schedule);
        }
      }
    };
    if (given_ != nullptr) offer(*given_);
    if (given_ != nullptr || log_.trials.size() > kMostGenerated) return found;
    // Shuffled, so that a short budget does not go to one field alone.
    std::mt19937 random(log_.trials.size());
    for (const std::size_t index : ranking()) {
      std::vector<Schedule> near = neighbours(log_.matmul, log_.trials[index].schedule, threads_);
      std::ranges::shuffle(near, random);
      offer(near);
      if (found.size() == most) break;
    }
    return found;
  }

  // Checks these trials and times them beside the default, each once in every position.
  void race(const Indices& indices, std::vector<double> Trial::*speedups) {
    std::vector<Contender> contenders{{"default", default_call_}};
    std::vector<Trial*> runners{nullptr};
    for (const std::size_t index : indices) {
      if (const Workload::Call call = checked_call(log_.trials[index])) {
        contenders.push_back({"candidate", call});
        runners.push_back(&log_.trials[index]);
      }
    }
    const int count = static_cast<int>(contenders.size());
    if (count > 1) {
      const Timings timings =
          time_contenders(contenders, {.rounds = round_up(static_cast<int>(kHeatSize), count), .sample_ms = sample_ms_},
                          workload_->burst_clock());
      for (int i = 1; i < count; ++i) record(timings.turns[i], timings.turns[0], *runners[i], speedups);
    }
    log_.seconds = elapsed();
  }

  static void record(const std::vector<Turn>& turns, const std::vector<Turn>& baseline, Trial& trial,
                     std::vector<double> Trial::*speedups) {
    for (std::size_t round = 0; round < turns.size() && !trial.failure; ++round) {
      trial.failure = turns[round].error ? turns[round].error : baseline[round].error;
      if (!trial.failure) (trial.*speedups).push_back(baseline[round].samples[0] / turns[round].samples[0]);
    }
  }

  MatmulLog& log_;
  const std::vector<Schedule>* given_;
  int threads_;
  double allowance_;
  double start_;
  std::unique_ptr<Workload> workload_;
  Workload::Call default_call_;
  int sample_ms_ = 0;
};

std::vector<Matmul> distinct(const std::vector<Matmul>& matmuls) {
  std::vector<Matmul> found;
  for (const Matmul& matmul : matmuls) {
    if (!matmul.in_range()) fail("{} cannot be tuned: a matrix may have from 1 to 2^31 elements", matmul.name());
    if (std::ranges::find(found, matmul) == found.end()) found.push_back(matmul);
  }
  if (found.empty()) fail("there is nothing to tune; give a shape or a model");
  return found;
}

SearchLog open_log(const SearchRequest& request, const std::vector<Matmul>& matmuls,
                   const std::vector<std::vector<Schedule>>& given, const cpu::TuningTarget& target) {
  std::string candidates;
  for (const auto& schedules : given) {
    for (const Schedule& schedule : schedules) candidates += summarize(schedule, target.device);
  }
  SearchLog fresh{target, fingerprint(candidates)};
  for (const Matmul& matmul : matmuls) fresh.matmuls.push_back({matmul});
  const auto earlier = SearchLog::unfinished_in(request.folder);
  if (!earlier) return fresh;

  std::optional<std::string> difference = earlier->target.difference(fresh.target);
  if (!difference && !std::ranges::equal(earlier->matmuls, matmuls, {}, &MatmulLog::matmul)) {
    difference = "other matmuls";
  }
  if (!difference && earlier->request != fresh.request) difference = "other candidates";
  if (difference) {
    fail("{}: it holds an unfinished search for {}. Repeat that command, delete the file, or choose another folder",
         (request.folder / "results.json").string(), *difference);
  }
  if (request.on_resume) request.on_resume();
  return *earlier;
}

}  // namespace

SearchLog search(const SearchRequest& request) {
  const cpu::TuningTarget target =
      target_here(request.device, request.threads == 0 ? default_threads() : request.threads);
  const DeviceRow& device = device_row(target.device);
  const cpu::Kernels& kernels = request.kernels == nullptr ? cpu::kernels() : *request.kernels;
  const std::vector<Matmul> matmuls = distinct(request.matmuls);
  if (!device.tuning.tunes_models &&
      std::ranges::any_of(matmuls, [](const Matmul& m) { return m.weights.has_value(); })) {
    fail("only fp32 GEMMs can be tuned on a {}, not a model's matmuls", device.noun);
  }
  std::vector<std::vector<Schedule>> given;
  if (device.tuning.all_schedules != nullptr) given.assign(matmuls.size(), device.tuning.all_schedules());
  if (request.config) given = read_config(*request.config, matmuls, target);
  SearchLog log = open_log(request, matmuls, given, target);
  log.save(request.folder);

  double remaining = request.budget_seconds;
  for (std::size_t i = 0; i < matmuls.size(); remaining -= log.matmuls[i++].seconds) {
    MatmulLog& current = log.matmuls[i];
    if (current.selected) continue;
    const double allowance = std::max(remaining, 0.0) / static_cast<double>(matmuls.size() - i);
    const auto report_progress = [&] {
      const double part = current.selected ? 1 : current.seconds / std::max({allowance, current.seconds, 1e-9});
      const double done = (static_cast<double>(i) + part) / static_cast<double>(matmuls.size());
      if (request.progress) request.progress(done, matmuls[i].name());
    };
    report_progress();
    MatmulSearch climb(current, given.empty() ? nullptr : &given[i], kernels, target, allowance);
    if (const auto& failure = current.trials[0].failure) {
      log.save(request.folder);
      fail("the default schedule fails on {}: {}. Please report this{}", matmuls[i].name(), *failure,
           device.tuning.fallback_note);
    }
    while (climb.run_heat()) {
      log.save(request.folder);
      report_progress();
    }
    climb.run_final();
    log.save(request.folder);
    report_progress();
  }
  return log;
}

}  // namespace strop::tune
