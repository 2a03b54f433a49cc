#include "cuda/gemm_schedule.h"

#include "base/error.h"
#include "cpu/active_tuning.h"

namespace strop::cuda {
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

std::optional<std::size_t> tiling_of(const cpu::Schedule& schedule) {
  for (std::size_t index = 0; index < std::size(kGemmTilings) && schedule.split != cpu::Split::kNone; ++index) {
    if (same_schedule(schedule, schedule_of(kGemmTilings[index], schedule.split))) return index;
  }
  return std::nullopt;
}

}  // namespace

cpu::TuningTarget tuning_target() {
  const DeviceInfo& device = device_info();
  return {device.name, fmt::format("sm_{}", device.capability), 1, kernel_hash(), Device::kCuda};
}

std::vector<cpu::Schedule> gemm_schedules() {
  std::vector<cpu::Schedule> schedules;
  for (const GemmTiling& tiling : kGemmTilings) {
    for (const auto split : {cpu::Split::kColumns, cpu::Split::kRows}) schedules.push_back(schedule_of(tiling, split));
  }
  return schedules;
}

cpu::Schedule default_gemm_schedule(int rows, int columns) {
  const GemmTiling* chosen = nullptr;
  for (const GemmTiling& tiling : kGemmTilings) {
    chosen = &tiling;
    const double blocks = 1.0 * rows * columns / (tiling.block_rows * tiling.block_columns);
    const bool fits = rows > tiling.block_rows / 2 && columns > tiling.block_columns / 2;
    if (fits && blocks >= 0.9 * device_info().multiprocessors) break;
  }
  return schedule_of(*chosen, cpu::Split::kColumns);
}

cpu::Schedule gemm_schedule(int rows, int columns, int depth) {
  // Never freed: another thread may be multiplying while the process exits.
  static const auto& entries = *new std::vector(cpu::installed_entries(tuning_target()));
  for (const cpu::Tuning::Entry& entry : entries) {
    if (entry.matmul == cpu::Matmul{rows, columns, depth} && tiling_of(entry.schedule)) return entry.schedule;
  }
  return default_gemm_schedule(rows, columns);
}

void gemm(Stream& stream, const Gemm& problem, const cpu::Schedule& schedule) {
  const std::optional<std::size_t> tiling = tiling_of(schedule);
  if (!tiling) fail("no CUDA kernel has this tile, block and split");
  launch_gemm(stream, problem, *tiling, schedule.split == cpu::Split::kRows);
}

}  // namespace strop::cuda
