#include "base/ordered_json.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "base/json.h"

namespace strop {
namespace {

// The events of nlohmann's SAX parser.
class OrderedJsonBuilder {
 public:
  using Kind = OrderedJson::Kind;

  explicit OrderedJsonBuilder(std::string_view what) : what_(what) {}
  OrderedJson take() { return std::move(open_.front().items.front()); }

  bool null() { return add({}); }
  bool boolean(bool truth) { return add({.kind = Kind::kBoolean, .text = truth ? "true" : "false"}); }
  bool number_integer(std::int64_t number) { return number_float(0, std::to_string(number)); }
  bool number_unsigned(std::uint64_t number) { return number_float(0, std::to_string(number)); }
  bool number_float(double /*number*/, std::string spelling) {
    // The parser has put in the locale's decimal point.
    std::ranges::replace(spelling, ',', '.');
    return add({.kind = Kind::kNumber, .text = std::move(spelling)});
  }
  bool string(std::string& text) { return add({.kind = Kind::kString, .text = std::move(text)}); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }
  bool key(std::string& text) {
    open_.back().keys.push_back(std::move(text));
    return true;
  }

  bool start_object(std::size_t /*size*/) { return open(Kind::kObject); }
  bool start_array(std::size_t /*size*/) { return open(Kind::kArray); }
  bool end_array() { return add(close()); }
  // As in most readers, a repeated key has its first place and its last value.
  bool end_object() {
    OrderedJson given = close();
    OrderedJson object{.kind = Kind::kObject};
    std::unordered_map<std::string_view, std::size_t> places;
    for (std::size_t i = 0; i < given.keys.size(); ++i) {
      const auto [place, is_new] = places.emplace(given.keys[i], object.keys.size());
      if (is_new) object.keys.push_back(given.keys[i]);
      object.items.resize(object.keys.size());
      object.items[place->second] = std::move(given.items[i]);
    }
    return add(std::move(object));
  }

  bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*error*/) const {
    fail("{} is not valid JSON at byte {}", what_, position);
  }

 private:
  bool add(OrderedJson value) {
    open_.back().items.push_back(std::move(value));
    return true;
  }

  bool open(Kind kind) {
    if (open_.size() > Json::kMaxDepth) fail("{} nests deeper than {} levels", what_, Json::kMaxDepth);
    open_.push_back({.kind = kind});
    return true;
  }

  OrderedJson close() {
    OrderedJson value = std::move(open_.back());
    open_.pop_back();
    return value;
  }

  std::string_view what_;
  std::vector<OrderedJson> open_{1};
};

}  // namespace

OrderedJson OrderedJson::parse(std::string_view source, std::string_view what) {
  OrderedJsonBuilder builder(what);
  nlohmann::json::sax_parse(source, &builder);
  return builder.take();
}

double OrderedJson::number() const { return nlohmann::json::parse(std::string_view(text)).get<double>(); }

const OrderedJson* OrderedJson::find(std::string_view key) const {
  const auto found = std::ranges::find(keys, key);
  return found == keys.end() ? nullptr : &items[found - keys.begin()];
}

std::string OrderedJson::dump() const {
  if (is(Kind::kString)) return json_quoted(text);
  if (!is(Kind::kArray) && !is(Kind::kObject)) return text;
  std::string json(1, is(Kind::kArray) ? '[' : '{');
  for (std::size_t i = 0; i < items.size(); ++i) {
    if (i > 0) json += ',';
    if (is(Kind::kObject)) json += json_quoted(keys[i]) + ':';
    json += items[i].dump();
  }
  return json + (is(Kind::kArray) ? ']' : '}');
}

void append_json_escaped(std::string& json, std::string_view text) {
  constexpr std::string_view kEscaped = "\"\\\b\f\n\r\t";
  constexpr std::string_view kLetters = "\"\\bfnrt";
  for (const char c : text) {
    if (const std::size_t at = kEscaped.find(c); at != std::string_view::npos) {
      json += {'\\', kLetters[at]};
    } else if (static_cast<unsigned char>(c) < ' ') {
      json += fmt::format("\\u{:04x}", static_cast<int>(c));
    } else {
      json += c;
    }
  }
}

std::string json_quoted(std::string_view text) {
  std::string json = "\"";
  append_json_escaped(json, text);
  return json + '"';
}

}  // namespace strop
