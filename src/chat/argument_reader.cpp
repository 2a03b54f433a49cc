#include "chat/argument_reader.h"

#include <algorithm>

#include "chat/reply_marks.h"
#include "grammar/marks.h"
#include "text/text_file.h"

namespace strop {
namespace {

void skip_blanks(std::string_view& text) { text.remove_prefix(std::min(text.find_first_not_of(kBlanks), text.size())); }

class JsonArguments final : public ArgumentReader {
 public:
  bool read(std::string_view& text, std::string& json) override {
    std::size_t size = 0;
    bool has_ended = false;
    while (size < text.size() && !has_ended) {
      const char c = text[size++];
      if (is_escaped_ || (is_in_string_ && c == '\\')) {
        is_escaped_ = !is_escaped_;
      } else if (c == '"') {
        is_in_string_ = !is_in_string_;
      } else if (!is_in_string_ && (c == '{' || c == '}')) {
        depth_ += c == '{' ? 1 : -1;
        has_ended = depth_ <= 0;
      }
    }
    json += unmarked(text.substr(0, size));
    text.remove_prefix(size);
    return has_ended;
  }

 private:
  int depth_ = 0;
  bool is_in_string_ = false;
  bool is_escaped_ = false;
};

class MarkedArguments final : public ArgumentReader {
 public:
  explicit MarkedArguments(std::string_view mark) : mark_(mark) {}

  bool read(std::string_view& text, std::string& json) override {
    while (!text.empty()) {
      if (text.starts_with(mark_)) {
        json += '"';
        is_in_string_ = !is_in_string_;
        is_key_next_ = false;
        text.remove_prefix(mark_.size());
      } else if (is_in_string_) {
        const std::size_t size = std::min(text.find(mark_), text.size());
        append_json_escaped(json, unmarked(text.substr(0, size)));
        text.remove_prefix(size);
      } else if (is_blank(text.substr(0, 1))) {
        text.remove_prefix(1);
      } else if (is_key_next_ && text.front() != '}') {
        const std::size_t size = text.find(':');
        if (size == std::string_view::npos) return false;
        json += json_quoted(unmarked(text.substr(0, size)));
        is_key_next_ = false;
        text.remove_prefix(size);
      } else if (begins_mark(text.front())) {
        text.remove_prefix(text.find(kMarkEnd) + 1);
      } else if (read_punctuation(text, json)) {
        return true;
      }
    }
    return false;
  }

 private:
  bool read_punctuation(std::string_view& text, std::string& json) {
    const char c = text.front();
    text.remove_prefix(1);
    json += c;
    if (c == ',' || c == ':') json += ' ';
    if (c == '{' || c == '[') open_ += c;
    const bool closes = c == '}' || c == ']';
    if (closes && !open_.empty()) open_.pop_back();
    is_key_next_ = c == '{' || (c == ',' && open_.ends_with('{'));
    return closes && open_.empty();
  }

  std::string_view mark_;
  std::string open_;
  bool is_in_string_ = false;
  bool is_key_next_ = false;
};

class XmlArguments final : public ArgumentReader {
 public:
  explicit XmlArguments(const TypedTexts& typed) : typed_(typed) {}

  bool read(std::string_view& text, std::string& json) override {
    for (;;) {
      if (is_in_value_ && !read_value(text, json)) return false;
      skip_blanks(text);
      if (text.starts_with(kFunctionClose)) {
        text.remove_prefix(kFunctionClose.size());
        json += has_members_ ? "}" : "{}";
        return true;
      }
      const std::size_t end = text.find(">\n", kParameterOpen.size());
      if (!text.starts_with(kParameterOpen) || end == std::string_view::npos) return false;
      const std::string name = unmarked(text.substr(kParameterOpen.size(), end - kParameterOpen.size()));
      text.remove_prefix(end + 2);
      not_strings_ = typed_.of(name).get();
      json += (has_members_ ? ", " : "{") + json_quoted(name) + (not_strings_ != nullptr ? ": " : ": \"");
      has_members_ = is_in_value_ = true;
    }
  }

 private:
  // Only the line breaks next to the tags are dropped, since code may begin with an indent and end with a line break.
  bool read_value(std::string_view& text, std::string& json) {
    const std::size_t end = find_whole_or_begun(text, kParameterClose);
    const bool is_whole = text.substr(end).starts_with(kParameterClose);
    const std::size_t size = end - (text.substr(0, end).ends_with('\n') ? 1 : 0);
    if (not_strings_ == nullptr) {
      append_json_escaped(json, unmarked(text.substr(0, size)));
      if (is_whole) json += '"';
    } else if (is_whole) {
      json += typed_json(unmarked(text.substr(0, size)));
    } else {
      return false;
    }
    text.remove_prefix(is_whole ? end + kParameterClose.size() : size);
    is_in_value_ = !is_whole;
    return is_whole;
  }

  std::string typed_json(const std::string& value) const {
    if (!not_strings_->contains(value)) return json_quoted(value);
    return value == "True" ? "true" : value == "False" ? "false" : value == "None" ? "null" : value;
  }

  const TypedTexts& typed_;
  const Language* not_strings_ = nullptr;
  bool has_members_ = false;
  bool is_in_value_ = false;
};

}  // namespace

std::unique_ptr<ArgumentReader> ArgumentReader::make(const ToolFormat& format, const TypedTexts& typed) {
  if (format.syntax == ArgumentSyntax::kXml) return std::make_unique<XmlArguments>(typed);
  if (format.syntax == ArgumentSyntax::kJson) return std::make_unique<JsonArguments>();
  return std::make_unique<MarkedArguments>(format.string_mark);
}

}  // namespace strop
