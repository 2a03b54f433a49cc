#include "base/report.h"

#include <nlohmann/json.hpp>

namespace strop {
namespace {

using Tree = nlohmann::ordered_json;

struct TreeMaker {
  static Tree make(const Report& value) { return std::visit(TreeMaker{}, value.content()); }

  Tree operator()(std::monostate /*null*/) const { return nullptr; }
  Tree operator()(const Spread& spread) const {
    return {{"median", spread.median}, {"min", spread.min}, {"max", spread.max}};
  }
  Tree operator()(const Report::List& items) const {
    Tree array = Tree::array();
    for (const Report& item : items) array.push_back(make(item));
    return array;
  }
  Tree operator()(const Report::Record& fields) const {
    Tree object = Tree::object();
    for (const ReportField& field : fields) object[field.key] = make(field.value);
    return object;
  }
  Tree operator()(const auto& scalar) const { return scalar; }
};

}  // namespace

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

std::string to_json(const Report& value) {
  return TreeMaker::make(value).dump(-1, ' ', false, Tree::error_handler_t::replace) + "\n";
}

}  // namespace strop
