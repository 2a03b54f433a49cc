#include "cpu/active_tuning.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/fork.h"
#include "base/system.h"
#include "program/device_row.h"

namespace strop::cpu {
namespace {

void warn_once(std::string message) {
  static std::set<std::string> said;
  std::ranges::replace_if(
      message, [](unsigned char c) { return c < ' ' || c == 0x7F; }, '?');
  const std::lock_guard lock(process_mutex<ScheduleTable>());
  if (!said.insert(message).second) return;
  static_cast<void>(std::fprintf(stderr, "strop: warning: %s. Using the default schedules\n", message.c_str()));
}

struct TuningFile {
  std::filesystem::path path;
  Tuning tuning;

  std::vector<Tuning::Entry> proven_entries(const TuningTarget& here) const {
    if (const auto obstacle = tuning.obstacle(here)) {
      warn_once(fmt::format("{}: {}", path.string(), *obstacle));
      return {};
    }
    std::vector<Tuning::Entry> entries = tuning.entries;
    std::erase_if(entries, [](const Tuning::Entry& entry) { return !entry.proven(); });
    return entries;
  }

  ScheduleTable schedules(int threads) const {
    ScheduleTable table;
    for (const Tuning::Entry& entry : proven_entries(TuningTarget::here(threads)))
      table.add(entry.matmul, entry.schedule);
    return table;
  }
};

std::optional<TuningFile> read_installed(strop::Device device = strop::Device::kCpu) {
  const auto path = installed_tuning_path(device);
  std::error_code ignored;
  if (!path || !std::filesystem::exists(*path, ignored)) return std::nullopt;
  try {
    return TuningFile{*path, Tuning::read(*path)};
  } catch (const Error& error) {
    warn_once(error.what());
    return std::nullopt;
  }
}

std::optional<TuningFile> read_chosen(const std::string& tuning) {
  if (tuning == "none") return std::nullopt;
  return tuning.empty() ? read_installed() : TuningFile{tuning, Tuning::read(tuning)};
}

}  // namespace

std::optional<std::filesystem::path> installed_tuning_path(strop::Device device) {
  const auto folder = user_cache_folder();
  return folder ? std::optional(*folder / device_row(device).tuning.file_name) : std::nullopt;
}

std::vector<Tuning::Entry> installed_entries(const TuningTarget& here) {
  const auto file = read_installed(here.device);
  return file ? file->proven_entries(here) : std::vector<Tuning::Entry>();
}

ScheduleTable load_schedules(const std::string& tuning, int threads) {
  const auto file = read_chosen(tuning);
  return file ? file->schedules(threads) : ScheduleTable();
}

std::optional<std::filesystem::path> tuning_in_use(const std::string& tuning, int threads) {
  const auto file = read_chosen(tuning);
  if (!file || file->schedules(threads).empty()) return std::nullopt;
  return file->path;
}

Schedule gemm_schedule(int rows, int columns, int depth, int threads) {
  // Never freed: another thread may be multiplying while the process exits.
  static const auto& file = *new std::optional<TuningFile>(read_installed());
  const Matmul matmul{rows, columns, depth};
  if (!file) return matmul.untuned(threads);
  if (threads == file->tuning.target.threads) {
    static const auto& table = *new ScheduleTable(file->schedules(threads));
    return table.choose(matmul, threads);
  }
  // A small GEMM takes less time than finding the words of a warning.
  static std::atomic<bool> warned = false;
  if (!warned && !warned.exchange(true)) file->schedules(threads);
  return matmul.untuned(threads);
}

}  // namespace strop::cpu
