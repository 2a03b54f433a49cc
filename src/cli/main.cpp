#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <new>
#include <string_view>

#include "cli/commands.h"
#include "cli/output.h"
#include "runtime/weight_cache.h"

namespace strop::cli {
namespace {

enum ExitStatus { kSuccess = 0, kFailure = 1, kBadUsage = 2 };

void declare_commands(Command& root) {
  add_run(root);
  add_translate(root);
  add_embed(root);
  add_rerank(root);
  add_tokenize(root);
  add_inspect(root);
  add_lens(root);
  add_capture(root);
  add_store(root);
  add_quantize(root);
  add_sweep(root);
  add_tune(root);
  add_serve(root);
  add_pull(root);
  add_list(root);
  add_completion(root);
  Command bench = root.group("bench", "Measure the machine or a model", "strop bench machine");
  add_bench_machine(bench);
  add_bench_decode(bench);
  add_bench_draft(bench);
  add_bench_latency(bench);
  add_bench_ple(bench);
  add_bench_layers(bench);
  add_bench_sparse(bench);
  add_bench_capture(bench);
  add_bench_store(bench);
}

int report(const std::exception& error, ExitStatus status) {
  write_note(std::string("strop: ") + error.what());
  return status;
}

int run_program(int argc, const char* const* argv) {
  // These become failed writes, which can be explained. Ctrl-C keeps its default: output is never left in a buffer,
  // and a shell stops its loop only for a child that the signal ended.
  for (const int number : {SIGPIPE, SIGXFSZ}) static_cast<void>(std::signal(number, SIG_IGN));
  // Weights that are only being measured should not push others out of the cache, here or in a child process.
  if (argc > 1 && std::string_view(argv[1]) == "bench") ::setenv(kWeightCacheVariable, "0", 0);
  try {
    dispatch(argc, argv, declare_commands);
    return kSuccess;
  } catch (const OutputClosed&) {
    return kSuccess;
  } catch (const UsageError& error) {
    return report(error, kBadUsage);
  } catch (const std::bad_alloc&) {
    static_cast<void>(std::fputs("strop: out of memory. Try a smaller model, -w q4 or a shorter input\n", stderr));
    return kFailure;
  } catch (const std::exception& error) {
    return report(error, kFailure);
  }
}

}  // namespace
}  // namespace strop::cli

int main(int argc, char** argv) { return strop::cli::run_program(argc, argv); }
