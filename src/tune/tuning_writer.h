#pragma once

#include <filesystem>

#include "base/report.h"
#include "cpu/tuning.h"

namespace strop::tune {

// Records with the keys that cpu/tuning.h reads. Only JSON shows them.
Report describe(const cpu::Schedule& schedule, Device device = Device::kCpu);
Report describe(const cpu::Matmul& matmul);
Report describe(const cpu::TuningTarget& target);

/// One line for people.
std::string summarize(const cpu::Schedule& schedule, Device device);

/// Tells a changed text from the original. It is no defence against forgery.
std::string fingerprint(std::string_view text);
/// Covers each entry's matmul and schedule.
std::string checksum_of(const cpu::Tuning& tuning);

void write_tuning(const std::filesystem::path& path, const cpu::Tuning& tuning);
/// Refuses a folder in which the results, with `prefix` before their names, would replace files from elsewhere.
void require_results_folder(const std::filesystem::path& folder, std::string_view prefix = "");
/// Writes tuning.json, results.md and results.json together, in that order.
void write_results(const std::filesystem::path& folder, const cpu::Tuning& tuning, std::string_view title,
                   const Report& markdown, const Report& json);

/// Copies a replayed tuning into the user's cache, beside the entries for other matmuls that still hold.
Report install(const std::filesystem::path& path);

}  // namespace strop::tune
