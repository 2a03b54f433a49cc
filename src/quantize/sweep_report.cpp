#include "quantize/sweep_report.h"

#include <fmt/format.h>

#include "base/atomic_file.h"
#include "measure/machine.h"

namespace strop {
namespace {

constexpr int kSweepVersion = 1;
constexpr const char* kSweepHeading = "# Quantisation sweep\n\n";

Report policy_record(const SweepResult& result, const SweepRow& row) {
  const bool failed = row.verdict == Verdict::kFailed;
  const auto measured = [&](double value, Unit unit = Unit::kNone) { return failed ? Report() : Report(value, unit); };
  const auto speed = [&](std::size_t phase, int tokens) {
    const std::optional<Spread> rate = failed ? std::nullopt : row.timings.rate(phase, tokens);
    return rate ? Report(rate->median) : Report();
  };
  return Report::record()
      .add("name", "policy", row.name)
      .add("verdict", "verdict", to_string(row.verdict))
      .add("weights", row.weights)
      .add("kv", row.kv)
      .add("weight_bytes", "weights", {row.weight_bytes, Unit::kBytes})
      .add("bits_per_weight", "bits",
           8 * static_cast<double>(row.weight_bytes) / static_cast<double>(result.parameters))
      .add("kv_bytes_per_token", "KV/token", {row.kv_bytes_per_token, Unit::kBytes})
      .add("kv_bytes", row.kv_bytes)
      .add("perplexity", "perplexity", measured(row.quality.perplexity))
      .add("mean_kl", "mean KL", measured(row.quality.mean_kl))
      .add("mean_kl_error", "+/-", measured(row.quality.mean_kl_error))
      .add("p99_kl", "p99 KL", measured(row.quality.p99_kl))
      .add("top1_agreement", "top-1", measured(row.quality.top1_agreement, Unit::kShare))
      .add("prefill_tokens_per_second", "prefill tok/s", speed(0, result.prefill_tokens))
      .add("decode_tokens_per_second", "decode tok/s", speed(1, result.decode_tokens))
      .add("error", failed ? Report(row.error) : Report())
      .add("layer_errors", Report::list(row.layer_errors))
      .add("timings", failed ? Report() : row.timings.raw());
}

}  // namespace

const char* to_string(Verdict verdict) {
  constexpr const char* kNames[] = {"reference", "ok", "degraded", "broken", "failed"};
  return kNames[static_cast<int>(verdict)];
}

std::string describe_row(const SweepRow& row) {
  if (row.verdict == Verdict::kFailed) return row.error;
  const Divergence& quality = row.quality;
  if (row.verdict == Verdict::kReference) return fmt::format("perplexity {:.4g}", quality.perplexity);
  return fmt::format(
      "mean KL {:.3g} +/- {:.2g}, perplexity {:.4g} against {:.4g}, a different top token at {:.0f}% of tokens",
      quality.mean_kl, quality.mean_kl_error, quality.perplexity, quality.reference_perplexity,
      100 * (1 - quality.top1_agreement));
}

std::string summarize(const SweepResult& result) {
  const auto size = [](const SweepRow& row) { return static_cast<double>(row.weight_bytes + row.kv_bytes); };
  const SweepRow* smallest = nullptr;
  int broken = 0;
  int failed = 0;
  for (const SweepRow& row : result.rows) {
    broken += row.verdict == Verdict::kBroken ? 1 : 0;
    failed += row.verdict == Verdict::kFailed ? 1 : 0;
    if (row.verdict == Verdict::kOk && (smallest == nullptr || size(row) < size(*smallest))) smallest = &row;
  }
  std::string text = broken > 1 ? fmt::format("{} policies break the model.", broken)
                                : fmt::format("{} policy breaks the model.", broken == 0 ? "No" : "One");
  if (failed > 0) text += fmt::format(" {} could not be measured.", failed);
  if (smallest == nullptr) return text;
  return text + fmt::format(" The smallest with a mean KL under {} is {}, at {:.0f}% of the exact model's size.",
                            kDegradedKl, smallest->name, 100 * size(*smallest) / size(result.rows.front()));
}

Report policy_table(const SweepResult& result) {
  Report table = Report::list();
  for (const SweepRow& row : result.rows) table.push(policy_record(result, row));
  return table;
}

Report sweep_report(const SweepResult& result) {
  return Report::record()
      .add("version", kSweepVersion)
      .add("model", "model", result.model)
      .add("architecture", result.architecture)
      .add("parameters", result.parameters)
      .add("text", "text", result.text)
      .add("tokens", "tokens scored", result.tokens)
      .add("context", "longest window", result.context)
      .add("prefill_tokens", result.prefill_tokens)
      .add("decode_tokens", result.decode_tokens)
      .add("summary", "summary", summarize(result))
      .add("policies", "Policies", policy_table(result))
      .add("machine", "Machine", describe_machine(result.threads, result.device));
}

void require_sweep_folder(const std::filesystem::path& folder, const std::string& text) {
  const auto require = [&](const char* name, std::string_view beginning, std::string_view mark) {
    require_distinct(folder / name, text);
    require_own_or_absent(folder / name, "sweep", [&](std::string_view start) {
      return start.starts_with(beginning) && start.find(mark) != std::string_view::npos;
    });
  };
  require("results.json", R"({"version":)", R"(,"prefill_tokens":)");
  require("results.md", kSweepHeading, "tokens scored");
  require("report.html", "<!DOCTYPE html>", "<title>Quantisation sweep of ");
}

void write_sweep(const SweepResult& result, const std::filesystem::path& folder) {
  require_sweep_folder(folder, result.text);
  const Report report = sweep_report(result);
  write_together({{folder / "report.html", sweep_page(result)},
                  {folder / "results.md", kSweepHeading + to_markdown(report)},
                  {folder / "results.json", to_json(report)}});
}

}  // namespace strop
