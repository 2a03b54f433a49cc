#include "bench/profile_report.h"

#include <algorithm>

namespace strop {

Report describe_profile(Profile profile) {
  double total = 0;
  for (const Profile::Entry& entry : profile.entries) total += entry.seconds;
  std::ranges::sort(profile.entries, std::greater{}, &Profile::Entry::seconds);
  Report rows = Report::list();
  for (const Profile::Entry& entry : profile.entries) {
    const auto rate = [&](double work, Unit unit) { return work > 0 ? Report(work / entry.seconds, unit) : Report(); };
    rows.push(Report::record()
                  .add("op", "op", entry.label)
                  .add("calls", "calls", entry.calls)
                  .add("seconds", "time", {entry.seconds, Unit::kSeconds})
                  .add("share", "share", {entry.seconds / total, Unit::kShare})
                  .add("tasks", entry.tasks)
                  .add("barriers", entry.barriers)
                  .add("bytes", entry.bytes)
                  .add("operations", entry.operations)
                  .add("bytes_per_second", "read", rate(entry.bytes, Unit::kBytesPerSecond))
                  .add("operations_per_second", "arithmetic", rate(entry.operations, Unit::kOpsPerSecond)));
  }
  return rows;
}

}  // namespace strop
