#include "base/json_writer.h"

#include <charconv>
#include <map>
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
    // The library searches an ordered object from its start, which a request with many keys would make quadratic.
    auto& members = object.get_ref<Tree::object_t&>();
    members.reserve(fields.size());
    std::map<std::string_view, Tree*> known;
    for (const ReportField& field : fields) {
      Tree*& member = known[field.key];
      if (member == nullptr) member = &members.emplace_back(field.key, nullptr).second;
      *member = make(field.value);
    }
    return object;
  }
  Tree operator()(const auto& scalar) const { return scalar; }
};

std::string dump_report(const Report& value, int indent) {
  return TreeMaker::make(value).dump(indent, ' ', false, Tree::error_handler_t::replace);
}

}  // namespace

std::string compact_json(const Report& value) { return dump_report(value, -1); }
std::string indented_json(const Report& value) { return dump_report(value, 2) + "\n"; }
std::string to_json(const Report& value) { return compact_json(value) + "\n"; }

Report as_report(const Json& value) {
  if (value.is_null()) return {};
  if (value.is_bool()) return value.boolean();
  if (value.is_string()) return value.string();
  if (value.is_number()) {
    const std::string text = value.dump();
    std::int64_t whole = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), whole);
    return error == std::errc() && *end == '\0' ? Report(whole) : Report(value.number());
  }
  Report copy = value.is_array() ? Report::list() : Report::record();
  if (value.is_array()) {
    for (const Json& item : value.elements()) copy.push(as_report(item));
  } else {
    value.for_each_member([&](const std::string& key, const Json& member) { copy.add(key, as_report(member)); });
  }
  return copy;
}

Json as_json(const Report& value, const std::string& source) { return Json::parse(compact_json(value), source); }

}  // namespace strop
