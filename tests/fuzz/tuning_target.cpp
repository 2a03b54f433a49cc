#include "base/error.h"
#include "cpu/tune_workload.h"
#include "fuzz/trial.h"
#include "tune/tune_candidates.h"
#include "tune/tune_log.h"
#include "tune/tuning_writer.h"

namespace strop::fuzz {
namespace {

void run_schedule(const cpu::Matmul& matmul, const cpu::Schedule& schedule) {
  constexpr double kMostMultiplications = 1e5;
  constexpr std::size_t kMostScratch = 4 << 20;
  if (static_cast<double>(matmul.rows) * matmul.columns * matmul.depth > kMostMultiplications) return;
  if (cpu::working_bytes(matmul, schedule) > kMostScratch) return;
  const auto workload = tune::Workload::make(matmul, cpu::kernels(), 1);
  ensure(!workload->check_values(workload->call(schedule, 1)), "every schedule that is read gives the right product");
}

void use_tuning(const std::filesystem::path& path) {
  const cpu::Tuning tuning = cpu::Tuning::read(path);
  tuning.obstacle(tuning.target);
  tuning.obstacle(1);
  tune::write_tuning(path, tuning);
  ensure(tune::checksum_of(cpu::Tuning::read(path)) == tune::checksum_of(tuning), "a tuning reads as it was written");
  if (tuning.target.device != Device::kCpu) return;
  for (const cpu::Tuning::Entry& entry : tuning.entries) {
    tune::neighbours(entry.matmul, entry.matmul.untuned(tuning.target.threads), tuning.target.threads);
    run_schedule(entry.matmul, entry.schedule);
  }
}

void use_candidates(const Trial& trial) {
  const cpu::Matmul matmul = tune::parse_shape(trial.input.get("shape")).value_or(cpu::Matmul{7, 19, 33});
  const auto lists = tune::read_config(trial.folder / "candidates.json", {matmul}, cpu::TuningTarget::here(1));
  for (const cpu::Schedule& schedule : lists.front()) run_schedule(matmul, schedule);
}

void use_search_log(const std::filesystem::path& folder) {
  const std::optional<tune::SearchLog> log = tune::SearchLog::unfinished_in(folder);
  // A search resumes only on the device that it is asked for.
  if (!log || log->target.device != Device::kCpu) return;
  log->save(folder);
  try {
    tune::SearchLog::unfinished_in(folder);
  } catch (const Error&) {
    ensure(false, "a search's log reads as it was written");
  }
  for (const tune::MatmulLog& matmul : log->matmuls) {
    for (const tune::Trial& candidate : matmul.trials) candidate.score();
  }
}

}  // namespace

void try_tuning(Trial& trial) {
  trial.unpack();
  if (trial.input.find("results.json") != nullptr) return use_search_log(trial.folder);
  if (trial.input.find("candidates.json") != nullptr) return use_candidates(trial);
  use_tuning(trial.folder / "tuning.json");
}

}  // namespace strop::fuzz
