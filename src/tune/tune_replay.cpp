#include "tune/tune_replay.h"

#include <algorithm>
#include <array>

#include "base/atomic_file.h"
#include "base/error.h"
#include "cpu/tune_workload.h"
#include "measure/machine.h"
#include "tune/tune_device.h"
#include "tune/tuning_writer.h"

namespace strop::tune {
namespace {

using cpu::Matmul;
using cpu::Tuning;

constexpr const char* kIncomplete = "INCOMPLETE";

enum ReplaySlot : std::size_t { kDefault, kSelected, kVendor };

Tuning accepted_tuning(const ReplayRequest& request) {
  const std::string path = request.tuning.string();
  Tuning tuning = Tuning::read(request.tuning);
  if (!tuning.complete) fail("{}: its search is unfinished. Repeat the `strop tune search` command to resume it", path);
  const auto here =
      target_here(request.device.value_or(tuning.target.device), request.threads.value_or(tuning.target.threads));
  if (const auto difference = tuning.target.difference(here)) {
    fail("{}: it was made for {}. Run `strop tune search` again", path, *difference);
  }
  if (tuning.entries.empty() || tuning.checksum != checksum_of(tuning)) {
    fail("{}: it is damaged: its entries are not those that the search chose. Run `strop tune search` again", path);
  }
  for (const Matmul& shape : request.shapes) {
    const auto matches = [&](const Matmul& m) { return Matmul{m.rows, m.columns, m.depth} == shape; };
    if (std::ranges::none_of(tuning.entries, matches, &Tuning::Entry::matmul)) {
      fail("{0}: the shape {1} is missing. Run `strop tune search --shape {1}`", path, shape.name());
    }
  }
  return tuning;
}

// A contender whose output is wrong fails each of its rounds.
Contender contender(const char* name, const Workload::Call& call, const std::optional<std::string>& fault) {
  if (fault) return {name, [message = "wrong output: " + *fault] { throw Error(message); }};
  return {.name = name, .call = call, .finish = wait_for_idle_threads};
}

class Judge {
 public:
  Judge(const ReplayRequest& request, const cpu::TuningTarget& target)
      : request_(request),
        target_(target),
        kernels_(request.kernels == nullptr ? cpu::kernels() : *request.kernels),
        ceilings_(target.threads, target.device) {
    if (request.vendor) load_vendor();
  }

  void judge(Tuning::Entry& entry) {
    const Matmul& m = entry.matmul;
    const auto workload = Workload::make(m, kernels_, target_.threads, target_.device);
    const int burst = workload->burst();
    const Timings throughput = measure(entry, *workload, Mode::kThroughput, burst);
    const Timings latency = measure(entry, *workload, Mode::kLatency, 1);
    const double operations = 2.0 * m.rows * m.columns * m.depth;
    const bool integers = !info(m.layout().format).is_float();
    const Unit unit = integers ? Unit::kOpsPerSecond : Unit::kFlopsPerSecond;

    const auto failure = throughput.failure() ? throughput.failure() : latency.failure();
    if (failure && !failure_) failure_ = fmt::format("{} is {}: {}", m.name(), kIncomplete, *failure);
    const bool unchanged = same_schedule(entry.schedule, untuned_for(target_, m));
    const auto verdict = [&](const Timings& timings) -> std::string {
      if (failure) return kIncomplete;
      // A schedule that beats itself was lucky.
      return unchanged ? "unclear" : verdict_of(timings.speedup(kSelected, kDefault));
    };
    entry.verdict = overall_verdict(verdict(throughput), verdict(latency));

    Report rates = row(m, throughput, verdict(throughput),
                       [&](ReplaySlot slot) { return Report(throughput.rate(slot, operations * burst), unit); });
    add_ceiling(rates, m, throughput, burst);
    throughput_.push(rates.add("matmuls_per_call", burst).add("timings", throughput.raw()));
    latency_.push(row(m, latency, verdict(latency), [&](ReplaySlot slot) {
                    return Report(latency.seconds(slot), Unit::kSeconds);
                  }).add("timings", latency.raw()));
    verdicts_.push(
        describe(m)
            .add("name", "matmul", m.name())
            .add("verdict", "verdict", entry.verdict)
            .add("in_use", "used", entry.proven())
            .add("summary", "selected", unchanged ? "the default" : summarize(entry.schedule, target_.device))
            .add("schedule", describe(entry.schedule, target_.device))
            .add("failure", failure ? "failure" : "", failure));
    has_packed_ = has_packed_ || m.weights;
  }

  ReplayResult result() const {
    Report report = Report::record()
                        .add("kind", "replay")
                        .add("tuning", "tuning", request_.tuning.string())
                        .add("status", "status", failure_ ? kIncomplete : "complete")
                        .add("rounds", "rounds", request_.plan.rounds)
                        .add("vendor", vendor_ ? Report(vendor_->path) : Report())
                        .add("vendor_note", "vendor", vendor_note());
    if (has_packed_) {
      report.add("model_note", "model matmuls", "no vendor, because CBLAS cannot read packed or quantised weights");
    }
    if (device_.clock_note != nullptr) report.add("clock_note", "clocks", device_.clock_note);
    report.add("target", describe(target_))
        .add("machine", "Machine", describe_machine(target_.threads, target_.device))
        .add("throughput", "Throughput; ratios are paired speed-ups, median [min, max]", throughput_)
        .add("latency", "Latency of one call", latency_)
        .add("verdicts", "Verdicts", verdicts_);
    return {report, failure_};
  }

 private:
  void load_vendor() {
    if (device_.load_vendor == nullptr) {
      vendor_ = request_.vendor(target_.threads);
      return;
    }
    try {
      vendor_ = device_.load_vendor();
    } catch (const Error& error) {
      vendor_problem_ = fmt::format(": {}", error.what());
    }
  }

  std::string vendor_note() const {
    if (!vendor_ && device_.load_vendor != nullptr) return "none" + vendor_problem_;
    if (!vendor_) return "none, so only default and selected are compared; --vendor names a CBLAS library";
    return fmt::format("{} ({}){}", vendor_->path, vendor_->version.value_or("version unknown"),
                       vendor_->threads_set ? "" : "; its thread count was set through the environment only");
  }

  Timings measure(const Tuning::Entry& entry, Workload& workload, Mode mode, int count) const {
    std::vector<Contender> contenders;
    for (const auto& [name, schedule] :
         {std::pair{"default", untuned_for(target_, entry.matmul)}, {"selected", entry.schedule}}) {
      const Workload::Call call = workload.call(schedule, count);
      contenders.push_back(contender(name, call, workload.check_bits(call)));
    }
    if (const Workload::Call call = vendor_ ? workload.vendor_call(*vendor_, count) : nullptr) {
      contenders.push_back(contender("vendor", call, workload.check_values(call)));
    }
    wait_for_idle_threads();
    TimingPlan plan = request_.plan;
    plan.order = Order::kAll;
    plan.mode = mode;
    return time_contenders(contenders, plan, mode == Mode::kThroughput ? workload.burst_clock() : now_seconds);
  }

  static Report row(const Matmul& m, const Timings& timings, const std::string& verdict,
                    const std::function<Report(ReplaySlot)>& figure) {
    const auto median = [&](ReplaySlot slot) {
      const Report value = figure(slot);
      const auto* spread = std::get_if<Spread>(&value.content());
      return spread == nullptr ? Report() : Report(spread->median, value.unit());
    };
    Report result = Report::record()
                        .add("name", "matmul", m.name())
                        .add("default", "default", median(kDefault))
                        .add("selected", "selected", median(kSelected))
                        .add("selected_over_default", "selected / default", timings.speedup(kSelected, kDefault))
                        .add("verdict", "verdict", verdict);
    if (timings.names.size() <= kVendor) return result;
    const auto against_vendor = timings.speedup(kSelected, kVendor);
    return result.add("vendor", "vendor", median(kVendor))
        .add("default_over_vendor", "default / vendor", timings.speedup(kDefault, kVendor))
        .add("selected_over_vendor", "selected / vendor", against_vendor)
        .add("verdict_against_vendor", "against vendor", verdict_of(against_vendor));
  }

  // The ceiling is measured straight after its row: as a fourth contender it would make 24 orders. Its best
  // round counts, since a slow moment that the row did not share would put the row above its ceiling.
  void add_ceiling(Report& row, const Matmul& m, const Timings& throughput, int burst) {
    const bool streams = m.weights && m.rows == 1;
    const bool integers = !info(m.layout().format).is_float();
    if (streams && !bandwidth_) bandwidth_ = ceilings_.read_bandwidth();
    const Ceiling ceiling = streams ? *bandwidth_ : integers ? ceilings_.int8_peak() : ceilings_.fp32_peak();
    const TimingPlan plan{.rounds = request_.plan.samples, .sample_ms = request_.plan.sample_ms};
    const double limit = time_contenders(std::array{ceiling.contender}, plan).rate(0, ceiling.work)->max;
    const double work = streams ? static_cast<double>(m.layout().bytes()) : 2.0 * m.rows * m.columns * m.depth;
    const auto rate = throughput.rate(kSelected, work * burst);
    row.add("share_of_ceiling", "selected reaches", rate ? Report(rate->median / limit, Unit::kShare) : Report())
        .add("ceiling", "of", ceiling.contender.name)
        .add("ceiling_per_second", limit);
  }

  const ReplayRequest& request_;
  cpu::TuningTarget target_;
  const cpu::Kernels& kernels_;
  const DeviceTuning& device_ = device_row(target_.device).tuning;
  std::optional<Vendor> vendor_;
  std::string vendor_problem_;
  Ceilings ceilings_;
  std::optional<Ceiling> bandwidth_;
  Report throughput_ = Report::list();
  Report latency_ = Report::list();
  Report verdicts_ = Report::list();
  bool has_packed_ = false;
  std::optional<std::string> failure_;
};

}  // namespace

std::string verdict_of(const std::optional<Spread>& speedup) {
  if (!speedup) return kIncomplete;
  return speedup->min > 1 ? "faster" : speedup->max < 1 ? "slower" : "unclear";
}

std::string overall_verdict(const std::string& throughput, const std::string& latency) {
  if (throughput == kIncomplete || latency == kIncomplete) return kIncomplete;
  return latency == "unclear" || latency == throughput ? throughput : "unclear";
}

ReplayResult replay(const ReplayRequest& request) {
  if (request.plan.rounds % kOrders != 0) {
    fail("the rounds must be a multiple of {}, so that every order runs equally often; found {}", kOrders,
         request.plan.rounds);
  }
  Tuning tuning = accepted_tuning(request);
  std::vector<Tuning::Entry*> chosen;
  for (Tuning::Entry& entry : tuning.entries) {
    const Matmul shape{entry.matmul.rows, entry.matmul.columns, entry.matmul.depth};
    if (request.shapes.empty() || std::ranges::count(request.shapes, shape) > 0) chosen.push_back(&entry);
  }
  Judge judge(request, tuning.target);
  require_results_folder(request.folder);
  SearchLog::require_room_aside(request.folder);
  require_writable(request.folder / "tuning.json");
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const double done = static_cast<double>(i) / static_cast<double>(chosen.size());
    if (request.progress) request.progress(done, chosen[i]->matmul.name());
    judge.judge(*chosen[i]);
  }
  ReplayResult result = judge.result();
  result.device = tuning.target.device;
  result.any_faster = std::ranges::any_of(tuning.entries, &Tuning::Entry::proven);
  SearchLog::set_aside(request.folder);
  write_results(request.folder, tuning, "Replay", result.report, result.report);
  return result;
}

}  // namespace strop::tune
