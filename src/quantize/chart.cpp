#include "quantize/chart.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "base/report.h"

namespace strop {
namespace {

constexpr int kSeriesColours = 8;
constexpr double kChartWidth = 480;
constexpr double kChartHeight = 340;
constexpr double kPlotLeft = 68;
constexpr double kPlotRight = kChartWidth - 34;
constexpr double kPlotTop = 22;
constexpr double kPlotBottom = kChartHeight - 48;
constexpr double kBadgeRadius = 10;

struct Extent {
  double low = std::numeric_limits<double>::infinity();
  double high = -std::numeric_limits<double>::infinity();

  void cover(double value) {
    if (!std::isfinite(value)) return;
    low = std::min(low, value);
    high = std::max(high, value);
  }
  double share(double value) const { return value > low ? std::min((value - low) / (high - low), 1.0) : 0; }
};

// 1, 2 or 5 times a power of ten.
double tick_step(double span) {
  const double unit = std::pow(10, std::floor(std::log10(span / 6)));
  for (const double factor : {1, 2, 5}) {
    if (span / (unit * factor) <= 6) return unit * factor;
  }
  return 10 * unit;
}

class Plot {
 public:
  explicit Plot(const Chart& chart) : chart_(chart) {
    constexpr double kLeastDecade = -7;
    for (const Chart::Series& series : chart.series) {
      for (const Chart::Point& point : series.points) {
        x_.cover(point.x);
        decades_.cover(std::max(std::log10(point.y), kLeastDecade));
      }
    }
    if (chart.x_rule) x_.cover(chart.x_rule->at);
    for (const Chart::Rule& rule : chart.y_rules) decades_.cover(std::log10(rule.at));
    if (x_.low > x_.high) x_ = {0, 1};
    if (decades_.low > decades_.high) decades_ = {-2, -1};
    decades_ = {std::floor(decades_.low), std::max(decades_.high + 0.25, std::floor(decades_.low) + 1)};

    const double span = x_.high > x_.low ? x_.high - x_.low : std::max(x_.high, 1.0);
    step_ = chart.whole_x ? std::max(1.0, tick_step(span)) : tick_step(span);
    if (chart.whole_x) {
      x_.high = x_.low + span;
    } else {
      x_ = {std::max(0.0, std::floor((x_.low - span / 25) / step_) * step_),
            std::ceil((x_.high + span / 50) / step_) * step_};
    }
  }

  std::string draw() {
    svg_ = fmt::format(R"(<svg viewBox="0 0 {} {}" role="img" aria-label="{}">)", kChartWidth, kChartHeight,
                       html_text(chart_.description));
    draw_axes();
    draw_rules();
    for (const Chart::Series& series : chart_.series) draw_line(series);
    for (const Chart::Series& series : chart_.series) draw_badge(series);
    return svg_ + "</svg>\n";
  }

 private:
  double left_of(double x) const { return std::lerp(kPlotLeft, kPlotRight, x_.share(x)); }
  double top_of(double y) const { return std::lerp(kPlotBottom, kPlotTop, decades_.share(std::log10(y))); }
  Chart::Point place(Chart::Point point) const { return {left_of(point.x), top_of(point.y)}; }

  void line(const char* style, Chart::Point from, Chart::Point to) {
    svg_ += fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, from.x, from.y, to.x, to.y);
  }
  void text(const char* style, Chart::Point at, std::string_view content) {
    svg_ += fmt::format(R"(<text class="{}" x="{:.1f}" y="{:.1f}">{}</text>)", style, at.x, at.y, html_text(content));
  }

  void draw_axes() {
    for (auto decade = static_cast<int>(decades_.low); decade <= decades_.high; ++decade) {
      const double value = std::pow(10, decade);
      line("grid", {kPlotLeft, top_of(value)}, {kPlotRight, top_of(value)});
      text("end", {kPlotLeft - 8, top_of(value) + 4},
           chart_.y_in_percent ? fmt::format("{:g}%", 100 * value) : fmt::format("{:g}", value));
    }
    for (auto tick = std::llround(std::ceil(x_.low / step_ - 1e-6));
         tick <= std::llround(std::floor(x_.high / step_ + 1e-6)); ++tick) {
      const double value = static_cast<double>(tick) * step_;
      line("grid", {left_of(value), kPlotBottom}, {left_of(value), kPlotBottom + 5});
      text("middle", {left_of(value), kPlotBottom + 20}, fmt::format("{:g}", value));
    }
    text("middle", {(kPlotLeft + kPlotRight) / 2, kChartHeight - 6}, chart_.x_label);
    svg_ += R"svg(<g transform="rotate(-90)">)svg";
    text("middle", {-(kPlotTop + kPlotBottom) / 2, 12}, chart_.y_label);
    svg_ += "</g>\n";
  }

  void draw_rules() {
    double label_end = kPlotRight;
    if (chart_.x_rule) {
      const double x = left_of(chart_.x_rule->at);
      if (x > kPlotRight - 80) label_end = x - 6;
      line("rule", {x, kPlotTop}, {x, kPlotBottom});
      text("middle", {x, kPlotTop - 8}, chart_.x_rule->label);
    }
    for (const Chart::Rule& rule : chart_.y_rules) {
      line("rule", {kPlotLeft, top_of(rule.at)}, {kPlotRight, top_of(rule.at)});
      text("end halo", {label_end, top_of(rule.at) - 4}, rule.label);
    }
  }

  void draw_line(const Chart::Series& series) {
    if (series.points.size() < 2) return;
    svg_ += fmt::format(R"(<polyline class="{}" points=")", series_class(series.number));
    for (const Chart::Point& point : series.points)
      svg_ += fmt::format("{:.1f},{:.1f} ", place(point).x, place(point).y);
    svg_ += fmt::format("\"><title>{}</title></polyline>\n", html_text(series.tooltip));
  }

  // The nearest spot beside a point where a badge covers nothing. Level with it is best, since height is what is read.
  Chart::Point free_spot(Chart::Point wanted) const {
    const auto is_free = [&](Chart::Point spot) {
      const auto covers = [&](Chart::Point other) {
        return std::hypot(other.x - spot.x, other.y - spot.y) < 2 * kBadgeRadius;
      };
      const auto hides = [&](const Chart::Series& series) {
        const Chart::Point dot = place(series.points.back());
        return std::hypot(dot.x - spot.x, dot.y - spot.y) < kBadgeRadius + 5;
      };
      return spot.x >= kPlotLeft && spot.x <= kChartWidth - kBadgeRadius && spot.y >= kBadgeRadius &&
             spot.y <= kPlotBottom + 1 && std::ranges::none_of(badges_, covers) &&
             std::ranges::none_of(chart_.series, hides);
    };
    for (int ring = 1; ring < 6; ++ring) {
      for (const double degrees : {0, -25, 25, -50, 50, 180, -155, 155, -90, 90}) {
        const double angle = degrees * std::numbers::pi / 180;
        const double reach = 2 * kBadgeRadius * ring;
        const Chart::Point spot{wanted.x + reach * std::cos(angle), wanted.y + reach * std::sin(angle)};
        if (is_free(spot)) return spot;
      }
    }
    return wanted;
  }

  void draw_badge(const Chart::Series& series) {
    const Chart::Point point = place(series.points.back());
    const Chart::Point spot = badges_.emplace_back(free_spot(point));
    const auto circle = [&](Chart::Point at, double radius) {
      svg_ += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"/>)", at.x, at.y, radius);
    };
    svg_ += fmt::format(R"(<g class="{}"><title>{}</title>)", series_class(series.number), html_text(series.tooltip));
    line("leader", point, spot);
    circle(point, 4.5);
    circle(spot, kBadgeRadius);
    text("middle number", {spot.x, spot.y + 4.2}, std::to_string(series.number));
    svg_ += "</g>\n";
  }

  const Chart& chart_;
  Extent x_;
  Extent decades_;
  double step_;
  std::vector<Chart::Point> badges_;
  std::string svg_;
};

}  // namespace

const char* const kChartStyle = R"(
svg { display: block; width: 100%; height: auto; font-size: 13px }
svg text { fill: var(--muted) }
svg .end { text-anchor: end }
svg .middle { text-anchor: middle }
svg .halo { stroke: var(--card); stroke-width: 4; paint-order: stroke }
svg .number { fill: #fff; font-size: 12px; font-weight: 600 }
svg .grid { stroke: var(--line) }
svg .rule { stroke: var(--muted); stroke-dasharray: 3 4 }
svg .leader { stroke: var(--series) }
svg circle { fill: var(--series); stroke: var(--card) }
svg polyline { fill: none; stroke: var(--series); stroke-width: 2; stroke-linejoin: round }
.s1 { --series: #2b73c2 } .s2 { --series: #16866b } .s3 { --series: #c4620a } .s4 { --series: #b8437f }
.s5 { --series: #7a5cd0 } .s6 { --series: #7c7a12 } .s7 { --series: #1a8499 } .s0 { --series: #96674a }
)";

std::string series_class(int number) { return fmt::format("s{}", number % kSeriesColours); }

std::string html_text(std::string_view text) {
  std::string result;
  for (const char c : printable(text)) {
    if (std::string_view("&<>\"'").find(c) == std::string_view::npos) {
      result += c;
    } else {
      result += fmt::format("&#{};", static_cast<int>(c));
    }
  }
  return result;
}

std::string to_svg(const Chart& chart) { return Plot(chart).draw(); }

}  // namespace strop
