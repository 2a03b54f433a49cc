#include "base/report.h"

namespace strop {

Report::Report() = default;
Report::Report(Content content, Unit unit) : content_(std::move(content)), unit_(unit) {}
Report::Report(const Report&) = default;
Report::Report(Report&&) noexcept = default;
Report& Report::operator=(const Report&) = default;
Report& Report::operator=(Report&&) noexcept = default;
Report::~Report() = default;

Report::Report(std::string text) : content_(std::move(text)) {}
Report::Report(bool truth) : content_(truth) {}
Report::Report(double number, Unit unit) : content_(number), unit_(unit) {}
Report::Report(Spread spread, Unit unit) : content_(spread), unit_(unit) {}

Report Report::record() { return {Record{}, Unit::kNone}; }
Report Report::list() { return {List{}, Unit::kNone}; }

Report& Report::add(std::string key, std::string label, Report value) {
  std::get<Record>(content_).push_back({std::move(key), std::move(label), std::move(value)});
  return *this;
}

Report& Report::add(std::string key, Report value) { return add(std::move(key), "", std::move(value)); }

Report& Report::push(Report item) {
  std::get<List>(content_).push_back(std::move(item));
  return *this;
}

}  // namespace strop
