#pragma once

#include <vector>

#include "cpu/tuning.h"
#include "gpu/arguments/gemm.h"
#include "gpu/runtime.h"

// The GPU's GEMM under the tuner's schedules. It has the tile, the block and the split; the other fields are 0.
namespace strop::gpu {

/// This GPU and build.
cpu::TuningTarget tuning_target(const Driver& driver);

/// Every schedule that has a kernel.
std::vector<cpu::Schedule> gemm_schedules(const Driver& driver);

/// The largest blocks that keep the multiprocessors busy.
cpu::Schedule default_gemm_schedule(const Driver& driver, int rows, int columns);

/// From the installed tuning, which is read at the first call, or else the default.
cpu::Schedule gemm_schedule(const Driver& driver, int rows, int columns, int depth);

/// Queues the product. Throws Error if the schedule has no kernel.
void gemm(Stream& stream, const Gemm& problem, const cpu::Schedule& schedule);

}  // namespace strop::gpu
