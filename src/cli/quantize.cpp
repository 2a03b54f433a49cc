#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <memory>

#include "base/platform.h"
#include "cli/commands.h"
#include "cli/input.h"
#include "cli/output.h"
#include "cli/progress.h"
#include "cli/shared_options.h"
#include "cli/signals.h"
#include "quantize/quantize_model.h"

namespace strop::cli {
namespace {

struct QuantizeArguments {
  std::string model;
  std::string output;
  std::optional<std::string> bits;
  std::optional<std::string> size;
  bool no_calibrate = false;
  shrink::QuantizeOptions options;
};

// The positive number at the start of `text`, or 0. The rest stays in `text`.
double take_amount(std::string_view& text) {
  double value = 0;
  text.remove_prefix(platform::from_chars(text.data(), text.data() + text.size(), value).ptr - text.data());
  return value > 0 && std::isfinite(value) ? value : 0;
}

double parse_bits(const std::string& text) {
  std::string_view rest = text;
  if (const double bits = take_amount(rest); bits > 0 && rest.empty()) return bits;
  throw UsageError(fmt::format("--bits must be a positive number such as 4.5, found \"{}\"", text));
}

std::uint64_t parse_folder_size(const std::string& text) {
  constexpr std::pair<std::string_view, double> kUnits[] = {
      {"", 1},     {"B", 1},   {"K", 1e3},  {"kB", 1e3},     {"KB", 1e3},     {"M", 1e6},
      {"MB", 1e6}, {"G", 1e9}, {"GB", 1e9}, {"KiB", 0x1p10}, {"MiB", 0x1p20}, {"GiB", 0x1p30}};
  std::string_view rest = text;
  const double amount = take_amount(rest);
  for (const auto& [unit, bytes] : kUnits) {
    if (amount > 0 && rest == unit) return static_cast<std::uint64_t>(std::min(amount * bytes, 1e18));
  }
  throw UsageError(fmt::format("--size must be bytes, such as 90000000, 90MB or 2.5GiB; found \"{}\"", text));
}

shrink::QuantizeOptions checked_options(const QuantizeArguments& arguments) {
  shrink::QuantizeOptions options = arguments.options;
  if (options.weights.has_value() + arguments.bits.has_value() + arguments.size.has_value() != 1) {
    throw UsageError("give exactly one of --weights, --bits and --size");
  }
  if (arguments.no_calibrate && options.text) throw UsageError("give --calibrate or --no-calibrate, not both");
  if (arguments.bits) options.bits = parse_bits(*arguments.bits);
  if (arguments.size) options.size = parse_folder_size(*arguments.size);
  options.calibrate = !arguments.no_calibrate;
  return options;
}

Report quantize_with_progress(const QuantizeArguments& arguments, const Poll& poll) {
  shrink::QuantizeOptions options = checked_options(arguments);
  ProgressBar bar;
  const auto note = [&](std::string_view text) {
    bar.erase();
    write_note(text);
  };
  std::string last_phase;
  int last_percent = -1;
  options.warn = [&](std::string_view message) { note(fmt::format("strop: warning: {}", message)); };
  options.progress = [&](double done, std::string_view phase) {
    poll();
    const int percent = static_cast<int>(done * 100);
    if (phase == last_phase && (phase.empty() || percent == last_percent)) return;
    if (phase != last_phase) note(phase);
    last_phase = phase;
    last_percent = percent;
    bar.show(done, "");
  };
  return shrink::quantize_model(arguments.model, arguments.output, options);
}

void quantize(const QuantizeArguments& arguments, bool json) {
  Report report;
  clean_up_before_signals([&](const Poll& poll) { report = quantize_with_progress(arguments, poll); });
  write_report(report, json);
}

}  // namespace

void add_quantize(Command& parent) {
  const auto arguments = std::make_shared<QuantizeArguments>();
  shrink::QuantizeOptions& options = arguments->options;
  Command command = parent.command("quantize", "Write a calibrated, quantised copy of a model",
                                   "strop quantize HuggingFaceTB/SmolLM2-135M-Instruct --bits 4.5 -o smol-4.5",
                                   [arguments](bool json) { quantize(*arguments, json); });
  command.required("MODEL", arguments->model, "A checkpoint folder, a GGUF file or a hub name")
      .required("-o,--output", arguments->output, "A new or empty folder")
      .option("-w,--weights", options.weights, "q8, q6, q5, q4, q3, q2 or a policy")
      .option("--bits", arguments->bits, "The most bits a weight on average, spent where they help most")
      .option("--size", arguments->size, "The most bytes for the whole folder, such as 90MB, spent likewise")
      .option("--calibrate", options.text, "A file of typical text (default: text that the model generates)")
      .flag("--no-calibrate", arguments->no_calibrate, "Only round, as --weights does when loading: quick, but worse")
      .option("--calibration-tokens", options.calibration_tokens, 16, 1 << 17, "How much text to calibrate on");
  add_text_form_options(command, options.text_form);
  add_choice_options(command, options.revision, options.adapter);
  add_threads_option(command, options.threads);
}

}  // namespace strop::cli
