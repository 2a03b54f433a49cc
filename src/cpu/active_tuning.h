#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "cpu/tuning.h"

// Which tuning the engine uses. One that it cannot use gives a warning on standard error, once, and the defaults.
namespace strop::cpu {

/// Where `strop tune install` puts a tuning; nothing if the environment names no home.
std::optional<std::filesystem::path> installed_tuning_path(strop::Device device = strop::Device::kCpu);

/// The entries of a device's installed tuning that replay found faster.
std::vector<Tuning::Entry> installed_entries(const TuningTarget& here);

/// The entries that replay found faster. `tuning` is a file, "none", or empty for the installed one.
/// Only a named file that is damaged is an Error.
ScheduleTable load_schedules(const std::string& tuning, int threads);

/// The file from which load_schedules takes at least one entry, if there is one.
std::optional<std::filesystem::path> tuning_in_use(const std::string& tuning, int threads);

/// From the installed tuning, which is read at the first call, or else the default. The sizes are at least 1.
Schedule gemm_schedule(int rows, int columns, int depth, int threads);

}  // namespace strop::cpu
