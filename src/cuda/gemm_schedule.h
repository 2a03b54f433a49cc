#pragma once

#include <vector>

#include "cpu/tuning.h"
#include "cuda/gemm.h"

// The GPU's GEMM under the tuner's schedules. It has the tile, the block and the split; the other fields are 0.
namespace strop::cuda {

/// Of the GEMM's sources and of nvcc. The build generates this function.
const char* kernel_hash();

/// This GPU and build. Throws Error if there is no GPU.
cpu::TuningTarget tuning_target();

/// Every schedule that has a kernel.
std::vector<cpu::Schedule> gemm_schedules();

/// The largest blocks that keep the multiprocessors busy.
cpu::Schedule default_gemm_schedule(int rows, int columns);

/// From the installed tuning, which is read at the first call, or else the default.
cpu::Schedule gemm_schedule(int rows, int columns, int depth);

/// Queues the product. Throws Error if the schedule has no kernel.
void gemm(Stream& stream, const Gemm& problem, const cpu::Schedule& schedule);

}  // namespace strop::cuda
