#include "tune/tune_log.h"

#include <algorithm>

#include "base/error.h"
#include "base/file_steps.h"
#include "cpu/tune_workload.h"
#include "measure/machine.h"
#include "tune/tuning_writer.h"

namespace strop::tune {
namespace {

constexpr const char* kKind = "search";

Report spread_or_null(const std::vector<double>& values) { return values.empty() ? Report() : spread_of(values); }

const char* status_of(const MatmulLog& log, std::size_t index) {
  const Trial& trial = log.trials[index];
  if (trial.failure) return "failed";
  if (log.selected == index) return "selected";
  return index > 0 && trial.speedups.empty() ? "out of time" : "passed";
}

Report describe_trials(const MatmulLog& log, Device device) {
  Report rows = Report::list();
  for (std::size_t index = 0; index < log.trials.size(); ++index) {
    const Trial& trial = log.trials[index];
    rows.push(Report::record()
                  .add("summary", "schedule", (index == 0 ? "default, " : "") + summarize(trial.schedule, device))
                  .add("schedule", describe(trial.schedule, device))
                  .add("status", "status", status_of(log, index))
                  .add("speedup", "speed over default", spread_or_null(trial.speedups))
                  .add("final_speedup", "timed again", spread_or_null(trial.final_speedups))
                  .add("failure", "failure", trial.failure)
                  .add("speedups", Report::list(trial.speedups))
                  .add("final_speedups", Report::list(trial.final_speedups)));
  }
  return rows;
}

Report describe_log(const MatmulLog& log, Device device) {
  const auto failed = std::ranges::count_if(log.trials, [](const Trial& trial) { return trial.failure.has_value(); });
  Report choice;
  if (log.selected) choice = *log.selected == 0 ? "the default" : summarize(log.trials[*log.selected].schedule, device);
  return describe(log.matmul)
      .add("name", "matmul", log.matmul.name())
      .add("tried", "candidates", log.trials.size())
      .add("failed", "failed", failed)
      .add("seconds", "time", {log.seconds, Unit::kSeconds})
      .add("choice", "selected", choice)
      .add("selected", log.selected)
      .add("candidates", describe_trials(log, device));
}

std::vector<double> read_numbers(const Json& list) {
  std::vector<double> numbers;
  for (const Json& number : list.elements()) numbers.push_back(number.number());
  return numbers;
}

MatmulLog read_log(const Json& value, Device device) {
  MatmulLog log{.matmul = cpu::read_matmul(value), .seconds = std::max(value["seconds"].number(), 0.0)};
  for (const Json& item : value["candidates"].elements()) {
    Trial& trial = log.trials.emplace_back(Trial{cpu::read_schedule(item["schedule"], nullptr, device)});
    if (!item["failure"].is_null()) trial.failure = item["failure"].string();
    trial.speedups = read_numbers(item["speedups"]);
    trial.final_speedups = read_numbers(item["final_speedups"]);
  }
  if (!value["selected"].is_null())
    log.selected = value["selected"].integer(0, static_cast<int>(log.trials.size()) - 1);
  return log;
}

// Null unless the folder holds a search's results.
Json results_in(const std::filesystem::path& folder) {
  std::error_code ignored;
  if (!std::filesystem::exists(folder / "results.json", ignored)) return {};
  const Json document = Json::read(folder / "results.json");
  return document.is_object() && document["kind"].is_string() && document["kind"].string() == kKind ? document : Json();
}

}  // namespace

double Trial::score() const { return failure || speedups.empty() ? 0 : spread_of(speedups).median; }

bool SearchLog::complete() const {
  return std::ranges::all_of(matmuls, [](const MatmulLog& log) { return log.selected.has_value(); });
}

Report SearchLog::report(bool every_trial) const {
  Report rows = Report::list();
  for (const MatmulLog& log : matmuls) rows.push(describe_log(log, target.device));
  Report results = Report::record()
                       .add("kind", kKind)
                       .add("status", "status", complete() ? "complete" : "unfinished")
                       .add("note", "note", "a search proves no gain; strop tune replay judges its choices")
                       .add("target", describe(target))
                       .add("request", request)
                       .add("tolerance", kTolerance)
                       .add("machine", "Machine", describe_machine(target.threads, target.device))
                       .add("matmuls", "Choices", rows);
  if (!every_trial) return results;
  for (const MatmulLog& log : matmuls) {
    if (!log.trials.empty())
      results.add(log.matmul.name(), "Candidates for " + log.matmul.name(), describe_trials(log, target.device));
  }
  return results;
}

void SearchLog::save(const std::filesystem::path& folder) const {
  cpu::Tuning tuning{.target = target, .complete = complete()};
  for (const MatmulLog& log : matmuls) {
    if (log.selected) tuning.entries.push_back({log.matmul, log.trials[*log.selected].schedule});
  }
  // results.json goes last: until it says that the search is complete, a new run resumes and writes all three again.
  write_results(folder, tuning, "Schedule search", report(true), report(false));
}

std::optional<SearchLog> SearchLog::unfinished_in(const std::filesystem::path& folder) {
  try {
    const Json document = results_in(folder);
    if (document.is_null() || document["status"].string() == "complete") return std::nullopt;
    SearchLog log{cpu::TuningTarget::read(document["target"]), document["request"].string()};
    for (const Json& value : document["matmuls"].elements()) log.matmuls.push_back(read_log(value, log.target.device));
    return log;
  } catch (const Error& error) {
    const std::string_view message = error.what();
    fail("{}. The search cannot resume; move that file away, or choose another folder",
         message.substr(0, message.rfind(". Repair the file")));
  }
}

void SearchLog::require_room_aside(const std::filesystem::path& folder) {
  if (!results_in(folder).is_null()) require_results_folder(folder, "search-");
}

void SearchLog::set_aside(const std::filesystem::path& folder) {
  require_results_folder(folder);
  require_room_aside(folder);
  if (results_in(folder).is_null()) return;
  // results.json goes last, since it tells the next attempt whose results.md this is.
  for (const std::string name : {"results.md", "results.json"}) {
    std::error_code ignored;
    if (std::filesystem::exists(folder / name, ignored)) move_entry(folder / name, folder / ("search-" + name));
  }
}

}  // namespace strop::tune
