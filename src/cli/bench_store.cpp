#include <limits>
#include <memory>

#include "bench/store_bench.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "cli/signals.h"
#include "strop/runtime.h"

namespace strop::cli {

void add_bench_store(Command& parent) {
  struct Arguments {
    StoreWorkload workload;
    TimingPlan plan{.rounds = 3};
    int threads = 0;
  };
  const auto arguments = std::make_shared<Arguments>();
  const auto measure = [arguments](bool json) {
    set_threads(arguments->threads);
    BenchResult result;
    clean_up_before_signals(
        [&](const Poll& poll) { result = bench_store(arguments->workload, arguments->plan, poll); });
    write_report(result.report, json, result.failure);
  };
  Command command = parent.command("store", "Measure the activation store beside plain writes and reads",
                                   "strop bench store --dir /data --dtype q8", measure);
  constexpr int kMost = std::numeric_limits<int>::max();
  StoreWorkload& workload = arguments->workload;
  command.option("--dir", workload.folder, "A folder on the disk to measure")
      .option("--dtype", workload.dtype, "f32, f16, bf16 or q8")
      .option("--rows", workload.rows, 1, kMost, "Rows in the store")
      .option("--width", workload.width, 1, 65536, "Values in a row")
      .option("--batches", workload.batches, 1, kMost, "Random batches to read")
      .option("--batch-size", workload.batch_size, 1, 1 << 20, "Rows in a batch");
  add_threads_option(command, arguments->threads);
  add_timing_options(command, arguments->plan);
}

}  // namespace strop::cli
