#pragma once

#include "cpu/tuning.h"
#include "program/device_row.h"

// What the tuner asks of the device that it tunes.
namespace strop::tune {

/// This machine's CPU with `threads` threads, or its GPU, which counts as one. Throws Error if there is no GPU.
cpu::TuningTarget target_here(Device device, int threads);

cpu::Schedule untuned_for(const cpu::TuningTarget& target, const cpu::Matmul& matmul);

}  // namespace strop::tune
