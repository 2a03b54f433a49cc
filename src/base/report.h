#pragma once

#include <concepts>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

namespace strop {

struct Spread {
  double median;
  double min;
  double max;
};

/// How a number is shown to people. JSON always holds the plain value: bytes, seconds, a share of 1.
enum class Unit { kNone, kCount, kBytes, kSeconds, kShare, kBytesPerSecond, kFlopsPerSecond, kOpsPerSecond };

struct ReportField;

/// A result, built once and written as JSON, terminal text or Markdown. For people, a record is a list of labelled
/// lines, a record inside a record is a section, and a list of records is a table.
class Report {
 public:
  using List = std::vector<Report>;
  using Record = std::vector<ReportField>;
  using Content = std::variant<std::monostate, bool, std::int64_t, double, Spread, std::string, List, Record>;

  /// Null.
  Report();
  Report(Content content, Unit unit);
  Report(const Report&);
  Report(Report&&) noexcept;
  Report& operator=(const Report&);
  Report& operator=(Report&&) noexcept;
  ~Report();

  Report(std::string text);
  Report(const char* text) : Report(std::string(text)) {}
  Report(bool truth);
  Report(double number, Unit unit = Unit::kNone);
  Report(Spread spread, Unit unit = Unit::kNone);
  template <std::integral T>
  Report(T number, Unit unit = Unit::kNone) : Report(Content(static_cast<std::int64_t>(number)), unit) {}
  template <class T, class... Rest>
  Report(const std::optional<T>& value, Rest... unit) : Report(value ? Report(*value, unit...) : Report()) {}

  static Report record();
  static Report list();
  template <class Range>
  static Report list(const Range& items) {
    Report result = list();
    for (const auto& item : items) result.push(item);
    return result;
  }

  /// Adds a field to a record.
  Report& add(std::string key, std::string label, Report value);
  /// Adds a field that only JSON shows.
  Report& add(std::string key, Report value);
  /// Adds to a list.
  Report& push(Report item);

  const Content& content() const { return content_; }
  Unit unit() const { return unit_; }

 private:
  Content content_;
  Unit unit_ = Unit::kNone;
};

struct ReportField {
  std::string key;
  std::string label;
  Report value;
};

// Each ends with a newline. In JSON, bytes that are not UTF-8 become U+FFFD, and NaN and infinity become null.
std::string to_json(const Report& value);
std::string to_text(const Report& value);
std::string to_markdown(const Report& value);

/// One line that a terminal shows as it is: control characters and bytes that are not UTF-8 are spelled as escapes.
std::string printable(std::string_view text);

}  // namespace strop
