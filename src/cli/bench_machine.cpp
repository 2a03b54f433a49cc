#include <memory>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/shared_options.h"
#include "measure/machine.h"

namespace strop::cli {

void add_bench_machine(Command& parent) {
  struct Arguments {
    int threads = 0;
    std::string device = "auto";
    TimingPlan plan{.rounds = 6, .warmup_ms = 20, .sample_ms = 100};
  };
  const auto arguments = std::make_shared<Arguments>();
  Command command = parent.command(
      "machine", "Measure read bandwidth and the fp32 and int8 peaks", "strop bench machine -t 2",
      [arguments](bool json) {
        write_report(bench_machine(arguments->threads, arguments->plan, parse_device(arguments->device)), json);
      });
  add_device_option(command, arguments->device);
  add_threads_option(command, arguments->threads);
  add_timing_options(command, arguments->plan);
}

}  // namespace strop::cli
