#include "serve/metrics.h"

#include <fmt/chrono.h>

#include "base/error.h"
#include "base/report.h"

namespace strop::serve {
namespace {

// Both the log and Prometheus read it back as one value.
std::string in_quotes(std::string_view text) {
  std::string result = "\"";
  for (const char c : printable(text)) result += c == '"' || c == '\\' ? std::string{'\\', c} : std::string{c};
  return result + '"';
}

std::string model_label(const ModelStatus& model) { return "model=" + in_quotes(model.listing->name); }

}  // namespace

std::string log_line(const Tally& tally) {
  std::string line = fmt::format("{:%FT%TZ} {} {} {} {}", fmt::gmtime(std::time(nullptr)),
                                 tally.client.empty() ? "-" : tally.client, tally.method, tally.route, tally.status);
  if (!tally.error.empty()) line += fmt::format(" error={}", tally.error);
  if (!tally.model.empty()) line += " model=" + in_quotes(tally.model);
  if (tally.prompt_tokens + tally.output_tokens > 0)
    line +=
        fmt::format(" prompt={} cached={} output={}", tally.prompt_tokens, tally.cached_tokens, tally.output_tokens);
  if (tally.first_token_seconds) line += fmt::format(" first_token={:.3f}s", *tally.first_token_seconds);
  return line + fmt::format(" total={:.3f}s", tally.seconds);
}

void Metrics::Histogram::add(double seconds) {
  for (std::size_t i = 0; i < at_most.size(); ++i) at_most[i] += seconds <= kBucketSeconds[i] ? 1 : 0;
  ++count;
  sum += seconds;
}

void Metrics::Histogram::write(std::string& out, std::string_view name, std::string_view labels) const {
  for (std::size_t i = 0; i < at_most.size(); ++i)
    out += fmt::format("strop_{}_bucket{{{},le=\"{}\"}} {}\n", name, labels, kBucketSeconds[i], at_most[i]);
  out += fmt::format("strop_{0}_bucket{{{1},le=\"+Inf\"}} {2}\nstrop_{0}_sum{{{1}}} {3}\nstrop_{0}_count{{{1}}} {2}\n",
                     name, labels, count, sum);
}

void Metrics::add(const Tally& tally) {
  const std::string labels = fmt::format(R"(route="{}",model={},status="{}",error="{}")", tally.route,
                                         in_quotes(tally.model), tally.status, tally.error);
  const std::lock_guard lock(mutex_);
  ++requests_[labels];
  if (tally.model.empty()) return;
  ModelTotals& totals = models_[tally.model];
  totals.prompt_tokens += tally.prompt_tokens;
  totals.cached_tokens += tally.cached_tokens;
  totals.output_tokens += tally.output_tokens;
  if (tally.first_token_seconds) totals.first_token.add(*tally.first_token_seconds);
  if (tally.error.empty()) totals.whole.add(tally.seconds);
}

std::string Metrics::text(std::span<const ModelStatus> models) const {
  const std::lock_guard lock(mutex_);
  std::string out;
  const auto declare = [&](std::string_view name, std::string_view type, std::string_view help) {
    out += fmt::format("# HELP strop_{0} {1}\n# TYPE strop_{0} {2}\n", name, help, type);
  };
  const auto totals_of = [&](const ModelStatus& model) {
    const auto found = models_.find(model.listing->name);
    return found == models_.end() ? ModelTotals() : found->second;
  };
  const auto series = [&](std::string_view name, std::string_view help,
                          const std::function<std::int64_t(const ModelStatus&)>& value) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    for (const ModelStatus& model : models)
      out += fmt::format("strop_{}{{{}}} {}\n", name, model_label(model), value(model));
  };
  const auto tokens = [&](std::string_view name, std::string_view help, std::int64_t ModelTotals::*count) {
    series(name, help, [&](const ModelStatus& model) { return totals_of(model).*count; });
  };
  const auto cache = [&](std::string_view name, std::string_view help, auto CacheUsage::*count) {
    series(name, help, [&](const ModelStatus& model) { return model.cache.value_or(CacheUsage()).*count; });
  };
  const auto times = [&](std::string_view name, std::string_view help, Histogram ModelTotals::*histogram) {
    declare(name, "histogram", help);
    for (const ModelStatus& model : models) (totals_of(model).*histogram).write(out, name, model_label(model));
  };

  declare("requests_total", "counter", "Requests that have ended.");
  for (const auto& [labels, count] : requests_) out += fmt::format("strop_requests_total{{{}}} {}\n", labels, count);
  tokens("prompt_tokens_total", "Tokens of prompts, cached or not.", &ModelTotals::prompt_tokens);
  tokens("cached_tokens_total", "Tokens of prompts that were not computed again.", &ModelTotals::cached_tokens);
  tokens("output_tokens_total", "Tokens generated.", &ModelTotals::output_tokens);
  times("first_token_seconds", "From a request's first byte to its first token.", &ModelTotals::first_token);
  times("request_seconds", "From a request's first byte to the end of its answer.", &ModelTotals::whole);
  series("requests_in_progress", "Requests that run or wait.", &ModelStatus::requests);
  cache("sequences_running", "Sequences that hold part of the KV cache.", &CacheUsage::running);
  cache("sequences_waiting", "Sequences that wait for a place or for memory.", &CacheUsage::waiting);
  cache("cached_prefixes", "Sequences of ended requests that are kept for reuse.", &CacheUsage::prefixes);
  cache("cache_bytes", "Memory of the KV cache.", &CacheUsage::bytes);
  cache("cache_budget_bytes", "The KV cache's budget.", &CacheUsage::budget_bytes);
  cache("preemptions_total", "Times that a request gave its memory up.", &CacheUsage::preemptions);
  series("model_loaded", "1 if the model is in memory.", [](const ModelStatus& model) { return model.cache ? 1 : 0; });
  series("model_loads_total", "Times that the model was loaded.", &ModelStatus::loads);
  return out;
}

}  // namespace strop::serve
