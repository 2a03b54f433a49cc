#include <limits>
#include <nlohmann/json.hpp>
#include <unordered_map>

#include "base/error.h"
#include "jinja/printing.h"

namespace strop::jinja {
namespace {

// The events of nlohmann's SAX parser.
class ValueBuilder {
 public:
  Value result() const { return open_.front().front(); }

  bool null() { return add(Value::none()); }
  bool boolean(bool truth) { return add(Value::boolean(truth)); }
  bool number_integer(std::int64_t number) { return add(Value::integer(number)); }
  bool number_unsigned(std::uint64_t number) {
    if (number > std::numeric_limits<std::int64_t>::max()) refuse_integer(std::to_string(number));
    return number_integer(static_cast<std::int64_t>(number));
  }
  bool number_float(double number, const std::string& spelling) {
    if (spelling.find_first_not_of("-0123456789") == std::string::npos) refuse_integer(spelling);
    return add(Value::real(number));
  }
  bool string(std::string& text) { return add(Value::string(MixedText::given(text))); }
  bool key(std::string& text) { return string(text); }
  static bool binary(nlohmann::json::binary_t& /*bytes*/) { return false; }

  bool start_object(std::size_t size) { return start_array(size); }
  bool start_array(std::size_t /*size*/) {
    check_nesting(static_cast<int>(open_.size()));
    open_.emplace_back();
    return true;
  }
  bool end_array() { return add(Value::list(close())); }
  bool end_object() {
    const Items entries = close();
    Members members;
    std::unordered_map<std::string_view, std::size_t> places;
    for (std::size_t i = 0; i < entries.size(); i += 2) {
      const auto [place, is_new] = places.emplace(entries[i].as_string(), members.size());
      if (is_new) members.emplace_back(entries[i], Value());
      members[place->second].second = entries[i + 1];
    }
    return add(Value::dict(std::move(members)));
  }

  static bool parse_error(std::size_t position, const std::string& /*token*/, const std::exception& /*error*/) {
    fail("a chat template's variables are not valid JSON at byte {}", position);
  }

 private:
  [[noreturn]] static void refuse_integer(std::string_view spelling) {
    fail("a chat template's integers must fit in 64 bits, found {:.40}", spelling);
  }

  bool add(Value value) {
    spend_bytes(sizeof(Value));
    open_.back().push_back(std::move(value));
    return true;
  }

  Items close() {
    Items items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<Items> open_{1};  ///< an object's keys and values alternate
};

}  // namespace

Value from_json(std::string_view text) {
  ValueBuilder builder;
  nlohmann::json::sax_parse(text, &builder);
  return builder.result();
}

}  // namespace strop::jinja
