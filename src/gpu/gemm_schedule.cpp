#include "gpu/gemm_schedule.h"

#include <map>
#include <mutex>

#include "base/error.h"
#include "cpu/active_tuning.h"
#include "gpu/kernels.h"

namespace strop::gpu {
namespace {

cpu::Schedule schedule_of(const GemmTiling& tiling, cpu::Split split) {
  cpu::Schedule schedule{};
  schedule.tile = {tiling.tile_rows, tiling.tile_columns, false, 0};
  schedule.block_rows = tiling.block_rows;
  schedule.block_columns = tiling.block_columns;
  schedule.block_depth = tiling.block_depth;
  schedule.split = split;
  return schedule;
}

std::optional<std::size_t> tiling_of(const Driver& driver, const cpu::Schedule& schedule) {
  const std::span<const GemmTiling> tilings = driver.kernels().gemm_tilings;
  for (std::size_t index = 0; index < tilings.size() && schedule.split != cpu::Split::kNone; ++index) {
    if (same_schedule(schedule, schedule_of(tilings[index], schedule.split))) return index;
  }
  return std::nullopt;
}

const std::vector<cpu::Tuning::Entry>& installed_gemms(const Driver& driver) {
  static std::mutex mutex;
  // Never freed: another thread may be multiplying while the process exits.
  static auto& by_driver = *new std::map<const Driver*, std::vector<cpu::Tuning::Entry>>;
  const std::lock_guard lock(mutex);
  if (!by_driver.contains(&driver)) by_driver.emplace(&driver, cpu::installed_entries(tuning_target(driver)));
  return by_driver.at(&driver);
}

}  // namespace

cpu::TuningTarget tuning_target(const Driver& driver) {
  const DeviceInfo& device = driver.info();
  return {device.name, device.isa, 1, driver.kernels().gemm_hash(), device.device};
}

std::vector<cpu::Schedule> gemm_schedules(const Driver& driver) {
  std::vector<cpu::Schedule> schedules;
  for (const GemmTiling& tiling : driver.kernels().gemm_tilings) {
    for (const auto split : {cpu::Split::kColumns, cpu::Split::kRows}) schedules.push_back(schedule_of(tiling, split));
  }
  return schedules;
}

cpu::Schedule default_gemm_schedule(const Driver& driver, int rows, int columns) {
  const GemmTiling* chosen = nullptr;
  for (const GemmTiling& tiling : driver.kernels().gemm_tilings) {
    chosen = &tiling;
    const double blocks = 1.0 * rows * columns / (tiling.block_rows * tiling.block_columns);
    const bool fits = rows > tiling.block_rows / 2 && columns > tiling.block_columns / 2;
    if (fits && blocks >= 0.9 * driver.info().multiprocessors) break;
  }
  return schedule_of(*chosen, cpu::Split::kColumns);
}

cpu::Schedule gemm_schedule(const Driver& driver, int rows, int columns, int depth) {
  for (const cpu::Tuning::Entry& entry : installed_gemms(driver)) {
    if (entry.matmul == cpu::Matmul{rows, columns, depth} && tiling_of(driver, entry.schedule)) return entry.schedule;
  }
  return default_gemm_schedule(driver, rows, columns);
}

void gemm(Stream& stream, const Gemm& problem, const cpu::Schedule& schedule) {
  const std::optional<std::size_t> tiling = tiling_of(stream.driver(), schedule);
  if (!tiling) fail("no kernel of this GPU has this tile, block and split");
  stream.kernels().gemm(stream, problem, *tiling, schedule.split == cpu::Split::kRows);
}

}  // namespace strop::gpu
