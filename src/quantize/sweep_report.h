#pragma once

#include "quantize/sweep.h"

namespace strop {

const char* to_string(Verdict verdict);

/// What a row's verdict rests on, as a sentence without its full stop.
std::string describe_row(const SweepRow& row);
/// Which policies break the model, and the smallest that is not flagged.
std::string summarize(const SweepResult& result);
/// A record for each row.
Report policy_table(const SweepResult& result);
Report sweep_report(const SweepResult& result);

/// One HTML page that needs no script and no other file.
std::string sweep_page(const SweepResult& result);

/// Replaces results.json, results.md and report.html, each atomically.
void write_sweep(const SweepResult& result, const std::filesystem::path& folder);
/// Refuses a folder in which those files would replace the text, or anything but an earlier sweep's.
void require_sweep_folder(const std::filesystem::path& folder, const std::string& text);

}  // namespace strop
