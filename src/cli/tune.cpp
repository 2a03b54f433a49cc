#include <fmt/format.h>

#include <cmath>
#include <memory>

#include "cli/commands.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/shared_options.h"
#include "cpu/tune_workload.h"
#include "program/device_row.h"
#include "tune/tune_candidates.h"
#include "tune/tune_model.h"
#include "tune/tune_replay.h"
#include "tune/tuning_writer.h"

namespace strop::cli {
namespace {

std::vector<cpu::Matmul> parse_shapes(const std::vector<std::string>& texts) {
  std::vector<cpu::Matmul> shapes;
  for (const std::string& text : texts) {
    const auto shape = tune::parse_shape(text);
    if (!shape) {
      throw UsageError(fmt::format(
          "--shape must be MxNxK, such as 128x64x32, with sizes from 1 to 2^24 and at most 2^31 elements in a matrix; "
          "found \"{}\"",
          text));
    }
    shapes.push_back(*shape);
  }
  return shapes;
}

std::filesystem::path output_folder(const std::string& text) {
  if (text.empty()) throw UsageError("--output must name a folder");
  return text;
}

// A tuning's folder stands for the file in it.
std::filesystem::path tuning_file(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored) ? path / "tuning.json" : path;
}

struct SearchArguments {
  std::vector<std::string> shapes;
  std::optional<std::string> model;
  LoadOptions options;
  std::string output;
  tune::SearchRequest request;
};

void search(const SearchArguments& arguments, bool json) {
  tune::SearchRequest request = arguments.request;
  if (arguments.shapes.empty() && !arguments.model) throw UsageError("give --shape, --model or both");
  if (!arguments.model && arguments.options.weights != "exact") throw UsageError("--weights needs --model");
  if (!std::isfinite(request.budget_seconds) || request.budget_seconds <= 0) {
    throw UsageError("--budget must be a positive number of seconds");
  }
  request.device = parse_device(arguments.options.device);
  if (const DeviceRow& device = device_row(request.device); arguments.model && !device.tuning.tunes_models) {
    throw UsageError(fmt::format("--device {} tunes --shape, not --model", device.name));
  }
  request.folder = output_folder(arguments.output);
  request.matmuls = parse_shapes(arguments.shapes);
  if (arguments.model) {
    const auto matmuls = tune::matmuls_of_model(*arguments.model, arguments.options);
    request.matmuls.insert(request.matmuls.end(), matmuls.begin(), matmuls.end());
  }
  ProgressBar bar;
  request.progress = [&](double done, std::string_view label) { bar.show(done, fmt::format("searching {}", label)); };
  request.on_resume = [&] { write_note("Resuming the search in " + arguments.output); };
  const tune::SearchLog log = tune::search(request);
  bar.erase();
  write_report(log.report(false), json);
  write_note(fmt::format("Next: strop tune replay {} -o {}", (request.folder / "tuning.json").string(),
                         (request.folder / "replay").string()));
}

void add_search(Command& parent) {
  const auto arguments = std::make_shared<SearchArguments>();
  Command command = parent.command("search", "Choose a schedule for each matmul",
                                   "strop tune search --shape 512x512x512 --model openai-community/gpt2 -w q4 -o tuned",
                                   [arguments](bool json) { search(*arguments, json); });
  command.required("-o,--output", arguments->output, "The folder for the results; an interrupted search resumes there")
      .option("--shape", arguments->shapes, "An fp32 GEMM as MxNxK: rows, columns, depth. May be repeated")
      .option("--model", arguments->model, "Tune every matmul of this model's prefill and decode")
      .option("-w,--weights", arguments->options.weights, "The model's weights: exact, a format or a policy")
      .option("--config", arguments->request.config, "A JSON list of candidates (default: generate them)")
      .option("--budget", arguments->request.budget_seconds, "Seconds for the whole search");
  add_device_option(command, arguments->options.device);
  add_threads_option(command, arguments->request.threads);
}

struct ReplayArguments {
  std::string tuning;
  std::string output;
  std::vector<std::string> shapes;
  std::optional<std::string> vendor;
  std::optional<std::string> device;
  tune::ReplayRequest request;
};

void replay(const ReplayArguments& arguments, bool json) {
  tune::ReplayRequest request = arguments.request;
  if (request.plan.rounds % tune::kOrders != 0) {
    throw UsageError(fmt::format("--rounds must be a multiple of {}, so that every order runs equally often; found {}",
                                 tune::kOrders, request.plan.rounds));
  }
  request.tuning = tuning_file(arguments.tuning);
  request.folder = output_folder(arguments.output);
  request.shapes = parse_shapes(arguments.shapes);
  if (arguments.device) request.device = parse_device(*arguments.device);
  if (arguments.vendor && arguments.vendor != "none") {
    const DeviceRow& device = device_row(cpu::Tuning::read(request.tuning).target.device);
    if (const char* vendor = device.tuning.vendor_name) {
      throw UsageError(
          *vendor != '\0'
              ? fmt::format("a {}'s vendor is {}, so --vendor may only be none", device.noun, vendor)
              : fmt::format("the device {} has no vendor's library, so --vendor may only be none", device.name));
    }
  }
  if (arguments.vendor != "none") {
    request.vendor = [&](int threads) { return tune::load_vendor(arguments.vendor, threads); };
  }
  ProgressBar bar;
  request.progress = [&](double done, std::string_view label) { bar.show(done, fmt::format("replaying {}", label)); };
  const tune::ReplayResult result = tune::replay(request);
  bar.erase();
  write_report(result.report, json, result.failure);
  if (!result.any_faster) return write_note("Nothing was found faster, so the engine keeps its defaults");
  const std::string file = (request.folder / "tuning.json").string();
  if (!device_row(result.device).tuning.tunes_models) return write_note("To use it: strop tune install " + file);
  write_note(fmt::format("To use it: --tuning {0}, or strop tune install {0}", file));
}

void add_replay(Command& parent) {
  const auto arguments = std::make_shared<ReplayArguments>();
  Command command = parent.command("replay", "Judge a search's choices against the default and a vendor's library",
                                   "strop tune replay tuned/tuning.json -o tuned/replay",
                                   [arguments](bool json) { replay(*arguments, json); });
  command.required("TUNING", arguments->tuning, "A search's tuning.json")
      .required("-o,--output", arguments->output, "The folder for the results and the tuning with its verdicts")
      .option("--vendor", arguments->vendor, "A CBLAS library, or none (default: the system's, or cuBLASLt)")
      .option("--device", arguments->device, "Refuse a tuning for another device")
      .option("--shape", arguments->shapes, "Replay only this MxNxK. May be repeated")
      .option("-t,--threads", arguments->request.threads, 1, ThreadPool::kMaxThreads,
              "Refuse a tuning for another thread count");
  add_timing_options(command, arguments->request.plan);
}

void add_install(Command& parent) {
  const auto tuning = std::make_shared<std::string>();
  parent
      .command("install", "Put a replayed tuning in the user's cache, where the engine finds it",
               "strop tune install tuned/replay/tuning.json",
               [tuning](bool json) { write_report(tune::install(tuning_file(*tuning)), json); })
      .required("TUNING", *tuning, "A replay's tuning.json");
}

}  // namespace

void add_tune(Command& parent) {
  Command tune = parent.group("tune", "Search for faster matmul schedules, and prove them",
                              "strop tune search --shape 512x512x512 -o tuned");
  add_search(tune);
  add_replay(tune);
  add_install(tune);
}

}  // namespace strop::cli
