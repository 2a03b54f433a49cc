#include <fmt/format.h>

#include "base/system.h"
#include "cpu/kernels.h"
#include "quantize/chart.h"
#include "quantize/sweep_report.h"

namespace strop {
namespace {

constexpr const char* kPageStyle = R"(
:root { color-scheme: light dark; --page: #f6f7f9; --card: #fff; --ink: #1b2028; --muted: #5b6472; --line: #e1e4e9;
  --ok: #17703f; --degraded: #8f5a00; --broken: #b42323 }
@media (prefers-color-scheme: dark) {
  :root { --page: #12151a; --card: #1b1f26; --ink: #e6e9ee; --muted: #9aa3b1; --line: #313743;
    --ok: #62cc8f; --degraded: #e8b454; --broken: #ff8f87 }
}
* { box-sizing: border-box }
body { max-width: 1120px; margin: 0 auto; padding: 28px 16px; background: var(--page); color: var(--ink);
  font: 15px/1.5 system-ui, sans-serif }
h1 { margin: 0; font-size: 24px; line-height: 1.25 }
h2 { margin: 0; font-size: 16px }
h1, p, li, dd { overflow-wrap: anywhere }
p { margin: 4px 0 }
.note, dd { color: var(--muted); font-size: 14px }
.summary { margin: 16px 0 8px; font-size: 17px }
section { min-width: 0; margin-top: 16px; padding: 16px; background: var(--card); border: 1px solid var(--line);
  border-radius: 8px }
ul { margin: 0; padding: 0; list-style: none }
.flags li { margin: 6px 0; padding: 2px 0 2px 12px; border-left: 3px solid var(--broken); font-size: 14px }
.scroll { padding: 0; overflow-x: auto }
table { width: 100%; border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums }
th, td { padding: 8px 10px; text-align: right; white-space: nowrap }
thead th { color: var(--muted); font-weight: 500; white-space: normal; vertical-align: bottom }
tbody th, tbody td { border-top: 1px solid var(--line) }
tr > :nth-child(-n + 2) { text-align: left }
tr > :first-child { position: sticky; left: 0; min-width: 12em; padding-left: 16px; background: var(--card);
  font-weight: 500; white-space: normal }
tr > :last-child { padding-right: 16px }
.policy { display: flex; gap: 8px; overflow-wrap: anywhere }
.badge { flex: none; width: 20px; height: 20px; border-radius: 50%; background: var(--series); color: #fff;
  font-size: 12px; font-weight: 600; line-height: 20px; text-align: center }
.reference td:nth-child(2) { color: var(--muted) }
.ok td:nth-child(2) { color: var(--ok); font-weight: 600 }
.degraded td:nth-child(2) { color: var(--degraded); font-weight: 600 }
.broken td:nth-child(2), .failed td:nth-child(2) { color: var(--broken); font-weight: 600 }
.charts { display: grid; grid-template-columns: repeat(auto-fit, minmax(min(400px, 100%), 1fr)); column-gap: 16px }
.legend { display: flex; flex-wrap: wrap; gap: 4px 16px; margin-top: 10px; font-size: 13px }
dl { display: grid; grid-template-columns: max-content 1fr; gap: 4px 16px; margin: 8px 0 0; font-size: 14px }
dd { margin: 0 }
@media (max-width: 520px) {
  body { padding: 16px 8px }
  h1 { font-size: 20px }
  section { padding: 12px }
  section svg { font-size: 15px }
  dl { display: block }
  dd { margin-bottom: 8px }
}
)";

std::string html_cell(const Report& value) {
  if (const auto* text = std::get_if<std::string>(&value.content())) return html_text(*text);
  std::string text = to_text(value);
  text.pop_back();
  return html_text(text);
}

// A long policy may wrap after its commas and equals signs.
std::string policy_label(const SweepResult& result, int number) {
  std::string name;
  for (const char c : html_text(result.rows[number].name)) name.append(1, c) += c == ',' || c == '=' ? "<wbr>" : "";
  return fmt::format(R"(<span class="policy"><span class="badge {}">{}</span><span>{}</span></span>)",
                     number == 0 ? "" : series_class(number), number == 0 ? "" : std::to_string(number), name);
}

std::string flags_html(const SweepResult& result) {
  std::string items;
  for (const SweepRow& row : result.rows) {
    if (row.verdict != Verdict::kBroken && row.verdict != Verdict::kFailed) continue;
    items += fmt::format("<li><b>{}</b> {}: {}.</li>\n", html_text(row.name),
                         row.verdict == Verdict::kBroken ? "breaks the model" : "failed", html_text(describe_row(row)));
  }
  return items.empty() ? "" : "<ul class=\"flags\">\n" + items + "</ul>\n";
}

std::string table_html(const SweepResult& result) {
  const Report table = policy_table(result);
  std::string head;
  std::string body;
  int number = 0;
  for (const Report& record : std::get<Report::List>(table.content())) {
    body += fmt::format(R"(<tr class="{}">)", to_string(result.rows[number].verdict));
    for (const ReportField& field : std::get<Report::Record>(record.content())) {
      if (field.label.empty()) continue;
      if (number == 0) head += fmt::format(R"(<th scope="col">{}</th>)", html_text(field.label));
      body += field.key == "name" ? fmt::format(R"(<th scope="row">{}</th>)", policy_label(result, number))
                                  : fmt::format("<td>{}</td>", html_cell(field.value));
    }
    body += "</tr>\n";
    ++number;
  }
  return fmt::format(
      "<section class=\"scroll\"><table>\n<thead><tr>{}</tr></thead>\n<tbody>\n{}</tbody></table></section>\n", head,
      body);
}

std::string charts_html(const SweepResult& result) {
  const auto bytes = [](const SweepRow& row) { return static_cast<double>(row.weight_bytes + row.kv_bytes); };
  const double exact = bytes(result.rows.front());
  const auto [unit, unit_name] = exact >= 2e9   ? std::pair{1e9, "GB"}
                                 : exact >= 2e6 ? std::pair{1e6, "MB"}
                                                : std::pair{1e3, "kB"};
  Chart sizes{.description = "Mean KL divergence against size, for each policy",
              .x_label = fmt::format("weights + KV cache of {} tokens ({})", result.context, unit_name),
              .y_label = "mean KL divergence",
              .x_rule = Chart::Rule{exact / unit, "exact"},
              .y_rules = {{kDegradedKl, "degraded"}, {kBrokenKl, "broken"}}};
  Chart layers{.description = "Relative error of the residual stream after each layer, for each policy",
               .x_label = "layer",
               .y_label = "relative error",
               .whole_x = true,
               .y_in_percent = true};
  std::string legend;
  for (int number = 1; number < std::ssize(result.rows); ++number) {
    const SweepRow& row = result.rows[number];
    if (row.verdict == Verdict::kFailed) continue;
    sizes.series.push_back({number, row.name + ": " + describe_row(row), {{bytes(row) / unit, row.quality.mean_kl}}});
    auto& points = layers.series.emplace_back(Chart::Series{number, row.name}).points;
    for (const double error : row.layer_errors) points.push_back({static_cast<double>(points.size()), error});
    legend += "<li>" + policy_label(result, number) + "</li>";
  }
  const auto figure = [&](const char* title, const char* note, const Chart& chart) {
    return fmt::format("<section><h2>{}</h2><p class=\"note\">{}</p>\n{}<ul class=\"legend\">{}</ul></section>\n",
                       title, note, to_svg(chart), legend);
  };
  return "<div class=\"charts\">\n" +
         figure("Size against quality", "A dot for each policy. Lower left is better.", sizes) +
         figure("Error by layer", "The residual stream against the exact model's.", layers) + "</div>\n";
}

std::string method_html(const SweepResult& result) {
  return fmt::format(
      R"(<section><h2>How to read this</h2><dl>
<dt>KL divergence</dt><dd>How far a policy's next-token distribution lies from the exact model's, in nats: the mean over
tokens with its standard error, and the 99th percentile.</dd>
<dt>Top-1</dt><dd>The share of tokens at which both models favour the same next token.</dd>
<dt>Verdict</dt><dd>Degraded from a mean KL of {}. Broken from {}, or above {} times the exact perplexity.</dd>
<dt>Error by layer</dt><dd>It includes what earlier layers passed on, so a steep rise marks a sensitive layer. It is the
mean over {} tokens.</dd>
<dt>Speed</dt><dd>Medians for a prompt of {} tokens and for {} decoded tokens, on {} (threads: {}, kernels: {}).
Policies are timed one after another, so other work on the machine skews the comparison.</dd>
</dl></section>
)",
      kDegradedKl, kBrokenKl, kBrokenPerplexityRatio, result.prefill_tokens, result.prefill_tokens,
      result.decode_tokens, html_text(cpu_name()), result.threads, cpu::kernels().name);
}

}  // namespace

std::string sweep_page(const SweepResult& result) {
  const std::string title = "Quantisation sweep of " + html_text(result.model);
  return fmt::format(
      R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{}</title>
<style>{}{}</style>
</head>
<body>
<h1>{}</h1>
<p class="note">{}, {} parameters. Scored on {} tokens of {}, in windows of up to {}.</p>
<p class="summary">{}</p>
{}{}{}{}</body>
</html>
)",
      title, kChartStyle, kPageStyle, title, html_text(result.architecture),
      html_cell({result.parameters, Unit::kCount}), result.tokens, html_text(result.text), result.context,
      html_text(summarize(result)), flags_html(result), table_html(result), charts_html(result), method_html(result));
}

}  // namespace strop
