#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace strop {

/// Text that an HTML page shows as it is, between tags or in a quoted attribute.
std::string html_text(std::string_view text);

/// A plot with a linear x axis and a logarithmic y axis. Its texts are plain.
struct Chart {
  struct Point {
    double x;
    double y;  ///< one that is too small, or zero, lies on the x axis
  };
  /// A line through one or more points, with a dot and a numbered badge at the last.
  struct Series {
    int number;
    std::string tooltip;
    std::vector<Point> points;
  };
  /// A dashed line across the plot.
  struct Rule {
    double at;
    std::string label;
  };

  std::string description;
  std::string x_label;
  std::string y_label;
  bool whole_x = false;  ///< the x axis counts things, and ends where they do
  bool y_in_percent = false;
  std::vector<Series> series;
  std::optional<Rule> x_rule;
  std::vector<Rule> y_rules;
};

/// An <svg> element for a page that has kChartStyle and defines the colours --muted, --line and --card.
std::string to_svg(const Chart& chart);
extern const char* const kChartStyle;
/// The CSS class that sets --series to the colour of a series.
std::string series_class(int number);

}  // namespace strop
