#include <fmt/format.h>

#include <charconv>
#include <memory>

#include "bench/sparse_bench.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"

namespace strop::cli {
namespace {

struct SparseArguments {
  SparseWorkload workload;
  std::vector<std::string> cases;
  std::vector<std::string> files;
  std::string device = "auto";
  TimingPlan plan{.rounds = 6, .sample_ms = 40};
};

SparseCase parse_case(std::string_view text) {
  const auto positive = [&](std::string_view digits) {
    int value = 0;
    const char* end = digits.data() + digits.size();
    if (std::from_chars(digits.data(), end, value).ptr != end || value < 1) {
      throw UsageError(fmt::format("--case must be RESOLUTIONxCHANNELS, such as 64x128, not \"{}\"", text));
    }
    return value;
  };
  const std::size_t cross = text.find('x');
  return {positive(text.substr(0, cross)), positive(cross == text.npos ? "" : text.substr(cross + 1))};
}

void run_sparse_bench(const SparseArguments& arguments, bool json) {
  if (!arguments.files.empty()) return write_report(compare_sparse(arguments.files), json);
  SparseWorkload workload = arguments.workload;
  if (!(workload.occupancy > 0 && workload.occupancy <= 1)) {
    throw UsageError(fmt::format("--occupancy must be above 0 and at most 1, not {}", workload.occupancy));
  }
  workload.device = parse_device(arguments.device);
  if (!arguments.cases.empty()) workload.cases.clear();
  for (const std::string& text : arguments.cases) workload.cases.push_back(parse_case(text));
  const BenchResult result = bench_sparse(workload, arguments.plan);
  write_report(result.report, json, result.failure);
}

}  // namespace

void add_bench_sparse(Command& parent) {
  const auto arguments = std::make_shared<SparseArguments>();
  Command command = parent.command("sparse", "Measure neighbour maps and sparse convolution beside the fp32 peak",
                                   "strop bench sparse --occupancy 0.10",
                                   [arguments](bool json) { run_sparse_bench(*arguments, json); });
  command.option("--occupancy", arguments->workload.occupancy, "Share of the grid that the uniform pattern fills")
      .option("--case", arguments->cases, "RESOLUTIONxCHANNELS; may be repeated (default: 32x64 64x64 64x128 128x128)")
      .files("--compare", arguments->files,
             "Measure nothing, and put the --json output of earlier runs into one table");
  add_device_option(command, arguments->device);
  add_threads_option(command, arguments->workload.threads);
  add_timing_options(command, arguments->plan);
}

}  // namespace strop::cli
