#include "text/json_records.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/json.h"
#include "base/ordered_json.h"

namespace strop {
namespace {

// Finds where a value ends, in text that comes in pieces. Whether the value is valid is for the parser to say.
class JsonValueEnd {
 public:
  /// `text` begins with the value, and may have grown since the last call.
  std::optional<std::size_t> find(std::string_view text) {
    for (; at_ < text.size(); ++at_) {
      const char c = text[at_];
      if (quoted_) {
        if (c == '\n') return at_;
        if (c == '\\') ++at_;
        quoted_ = c != '"';
        if (!quoted_ && depth_ == 0) return at_ + 1;
      } else if (c == '"') {
        quoted_ = true;
      } else if (c == '[' || c == '{') {
        ++depth_;
      } else if (depth_ == 0) {
        if (c == ',' || c == ']' || c == '\n') return at_;
      } else if ((c == ']' || c == '}') && --depth_ == 0) {
        return at_ + 1;
      }
    }
    return std::nullopt;
  }

 private:
  std::size_t at_ = 0;
  std::size_t depth_ = 0;
  bool quoted_ = false;
};

std::string_view after_blanks(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of(kBlanks), text.size()));
}

std::string_view first_line(std::string_view text) { return text.substr(0, text.find('\n')); }

bool opens_record(std::string_view text) { return text.find_first_of("{[\"") == 0; }

bool is_json(std::string_view text) {
  try {
    Json::parse(text, "");
    return true;
  } catch (const Error&) {
    return false;
  }
}

// As far as the first colon, so that a file whose first record is broken is refused, and not read as prose.
bool opens_object(std::string_view text) {
  if (!text.starts_with('{')) return false;
  const std::string_view key = after_blanks(text.substr(1));
  const std::optional<std::size_t> end = JsonValueEnd().find(key);
  return key.starts_with('"') && end && after_blanks(key.substr(*end)).starts_with(':');
}

bool opens_list_of_records(std::string_view text) {
  const std::string_view entries = after_blanks(text.substr(1));
  if (opens_object(entries)) return true;
  if (const auto end = JsonValueEnd().find(text)) return is_json(text.substr(0, *end)) && is_blank(text.substr(*end));
  const std::optional<std::size_t> end = JsonValueEnd().find(entries);
  return end && is_json(entries.substr(0, *end)) && after_blanks(entries.substr(*end)).starts_with(',');
}

bool opens_lines_of_records(std::string_view text, const JsonSigns& signs) {
  // Prose may open with a few quoted lines, but hardly with so many.
  constexpr int kConvincing = 20;
  int count = 0;
  bool only_strings = true;
  bool escapes = false;
  for (; !text.empty() && count < kConvincing; ++count) {
    const std::string_view line = first_line(text);
    if (!opens_record(line) || !is_json(line)) return false;
    only_strings = only_strings && line.starts_with('"');
    escapes = escapes || line.find('\\') != std::string_view::npos;
    text = after_blanks(text.substr(line.size()));
  }
  if (only_strings) return escapes || (signs.plain_strings && count > 1);
  return count > 1 || signs.lone_ids;
}

std::string field_in(const Json& record, const TextForm& form) {
  const auto has = [&](const char* key) { return !record.contains("text") && record.contains(key); };
  const char* usual = has("input_ids") ? "input_ids" : form.takes_chats && has("messages") ? "messages" : "text";
  std::string field = form.field.empty() ? usual : form.field;
  if (record.contains(field)) return field;
  std::string keys;
  record.for_each_member([&](const std::string& key, const Json& /*value*/) {
    if (keys.size() < 200) keys += fmt::format("{}{:.40}", keys.empty() ? "" : ", ", key);
  });
  record[field].reject(fmt::format(
      "is missing. Name the field that holds the text with --field ({}), or read the file as it is with --format text",
      keys.empty() ? "this record has none" : keys));
}

// A template prints the keys of tools and of their arguments in the order that they have.
std::string chat_in(std::string_view source, const std::string& field, const std::string& place) {
  const OrderedJson record = OrderedJson::parse(source, place);
  const OrderedJson* messages = record.find(field);
  const OrderedJson* tools = record.find("tools");
  return fmt::format(R"({{"messages":{},"tools":{}}})", (messages != nullptr ? *messages : record).dump(),
                     tools != nullptr ? tools->dump() : "null");
}

std::vector<std::int32_t> ids_without_padding(const Json& list, const Json& mask) {
  if (!mask.is_null() && mask.size() != list.size()) mask.reject("must be as long as input_ids");
  std::vector<std::int32_t> ids;
  for (std::size_t i = 0; i < list.size(); ++i) {
    if (!mask.is_null() && (mask.at(i).is_bool() ? !mask.at(i).boolean() : mask.at(i).number() == 0)) continue;
    const Json id = list.at(i);
    if (!id.is_number()) id.reject("is not a token id. Put each document on a line of its own");
    ids.push_back(id.integer(0, std::numeric_limits<std::int32_t>::max()));
  }
  return ids;
}

Document document_of(std::string_view source, const TextForm& form, const std::string& place) {
  const Json record = Json::parse(source, place);
  const std::string field = record.is_object() ? field_in(record, form) : "";
  const Json value = record.is_object() ? record[field] : record;
  if (value.is_string()) return {.text = value.string()};
  if (!value.is_array()) value.reject("must be a string or a list of token ids");
  if (form.takes_chats && value.size() > 0 && value.at(0).is_object())
    return {.chat_json = chat_in(source, field, place)};
  return {.ids = ids_without_padding(value, field == "input_ids" ? record["attention_mask"] : Json())};
}

}  // namespace

bool opens_as_json(std::string_view opening, const JsonSigns& signs) {
  std::string_view text = after_blanks(opening);
  // JSON with a comment above it is refused, and not read as prose.
  while (text.starts_with("//")) text = after_blanks(text.substr(first_line(text).size()));
  if (opens_object(text)) {
    const std::optional<std::size_t> end = JsonValueEnd().find(text);
    const std::string_view beside = end ? after_blanks(first_line(text.substr(*end))) : "";
    return beside.empty() || beside.find_first_of("{,") == 0;
  }
  if (text.starts_with('[') && opens_record(after_blanks(text.substr(1)))) return opens_list_of_records(text);
  return text.find_first_of("[\"") == 0 && opens_lines_of_records(text, signs);
}

char JsonRecords::peek() {
  do {
    lines_.take(lines_.ahead().find_first_not_of(kBlanks));
  } while (lines_.ahead().empty() && lines_.read_more());
  return lines_.ahead().empty() ? '\0' : lines_.ahead().front();
}

// A list of numbers is one document, and any other list holds documents.
void JsonRecords::choose_shape() {
  shape_ = Shape::kValues;
  if (peek() != '[') return;
  while (is_blank(lines_.ahead().substr(1)) && lines_.ahead().size() < LineReader::kLongestLine && lines_.read_more()) {
  }
  if (!opens_record(after_blanks(lines_.ahead().substr(1)))) return;
  shape_ = Shape::kList;
  lines_.take(1);
  peek();
}

// Returns false after the list's last entry.
bool JsonRecords::reach_entry() {
  if (count_ == 0) return true;
  const char separator = peek();
  lines_.take(1);
  if (separator == ',') {
    peek();
    return true;
  }
  if (separator != ']') {
    fail("{}: not valid JSON (the list {}). Repair the file", lines_.place(),
         separator == '\0' ? "is not closed" : "lacks a comma");
  }
  shape_ = Shape::kValues;
  if (peek() == '\0') return false;
  lines_.take(0);
  fail("{}: more follows a list of documents. Give one list, or put each document on a line of its own", place());
}

std::string_view JsonRecords::take_value() {
  JsonValueEnd finder;
  std::optional<std::size_t> end;
  while (!(end = finder.find(lines_.ahead()))) {
    if (lines_.ahead().size() > LineReader::kLongestLine) {
      lines_.take(0);
      fail("{} is longer than {} MiB. Split it into lines", place(), LineReader::kLongestLine >> 20);
    }
    if (!lines_.read_more()) break;
  }
  return lines_.take(end.value_or(lines_.ahead().size()));
}

bool JsonRecords::next(Document& document) {
  if (shape_ == Shape::kUnknown) choose_shape();
  if (shape_ == Shape::kList ? !reach_entry() : peek() == '\0') return false;
  ++count_;
  const std::string_view value = shape_ == Shape::kLines ? *lines_.next_filled_line() : take_value();
  // From here on, a line with an unclosed bracket does not swallow those after it.
  if (shape_ == Shape::kValues && count_ == 1 && first_line(value) == value) shape_ = Shape::kLines;
  document = document_of(value, form_, place());
  return true;
}

std::string JsonRecords::place() const {
  return shape_ == Shape::kList ? fmt::format("{}, entry {}", lines_.place(), count_) : lines_.place();
}

}  // namespace strop
