#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/report.h"
#include "cpu/tuning.h"

namespace strop::tune {

/// One candidate. With neither a failure nor a speedup, it was not timed.
struct Trial {
  cpu::Schedule schedule;
  std::optional<std::string> failure;
  std::vector<double> speedups;        ///< over the default, by round
  std::vector<double> final_speedups;  ///< of the leaders, when they were timed again

  /// The median speedup, or 0 if it may not win.
  double score() const;
};

struct MatmulLog {
  cpu::Matmul matmul;
  std::vector<Trial> trials;  ///< the default comes first
  double seconds = 0;         ///< of the budget
  std::optional<std::size_t> selected;
};

/// All that a search has found. Its results.json is also what it resumes from.
struct SearchLog {
  cpu::TuningTarget target;
  std::string request;  ///< a fingerprint of the matmuls and the given candidates
  std::vector<MatmulLog> matmuls;

  bool complete() const;
  /// The summary, and with `every_trial` a table of the candidates for people too.
  Report report(bool every_trial) const;
  /// Writes tuning.json, results.json and results.md.
  void save(const std::filesystem::path& folder) const;
  /// The search that was interrupted in this folder, if any.
  static std::optional<SearchLog> unfinished_in(const std::filesystem::path& folder);
  /// Refuses a folder in which set_aside() would replace files from elsewhere.
  static void require_room_aside(const std::filesystem::path& folder);
  /// Renames a search's results in this folder, so that a replay's can take their place.
  static void set_aside(const std::filesystem::path& folder);
};

}  // namespace strop::tune
