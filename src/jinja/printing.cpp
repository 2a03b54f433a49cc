#include "jinja/printing.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "text/utf8.h"

namespace strop::jinja {
namespace {

std::string float_text(double number) {
  if (std::isnan(number)) return "nan";
  std::string text = fmt::format("{}", number);
  if (text.find_first_not_of("-0123456789") == std::string::npos) text += ".0";
  return text;
}

bool is_printable(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return code == ' ' || (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS);
}

std::string python_escape(char32_t code) {
  if (is_printable(code)) return "";
  const auto number = static_cast<std::uint32_t>(code);
  if (code < 0x100) return fmt::format("\\x{:02x}", number);
  return code < 0x10000 ? fmt::format("\\u{:04x}", number) : fmt::format("\\U{:08x}", number);
}

std::string json_escape(char32_t code, bool ascii_only) {
  if (code == '\b') return "\\b";
  if (code == '\f') return "\\f";
  if (code >= ' ' && (code < 0x7F || !ascii_only)) return "";
  const auto number = static_cast<std::uint32_t>(code);
  if (code < 0x10000) return fmt::format("\\u{:04x}", number);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD800 + ((number - 0x10000) >> 10), 0xDC00 + (number & 0x3FF));
}

// `escape` gives an empty string for a character that stands for itself.
void write_quoted(MixedText& out, const MixedText& source, char quote,
                  const std::function<std::string(char32_t)>& escape) {
  const std::string_view text = source.bytes();
  const std::string special = {'\n', '\r', '\t', '\\', quote};
  const std::string spelled = {'n', 'r', 't', '\\', quote};
  append_own(out, {&quote, 1});
  std::size_t written = 0;
  for (std::size_t at = 0; at < text.size();) {
    const std::size_t start = at;
    const std::size_t index = special.find(text[at]);
    const char32_t code = next_char(text, at);
    const std::string escaped = index != std::string::npos ? std::string{'\\', spelled[index]} : escape(code);
    if (escaped.empty()) continue;
    append(out, source, text.substr(written, start - written));
    append_own(out, escaped);
    written = at;
  }
  append(out, source, text.substr(written));
  append_own(out, {&quote, 1});
}

void write_repr(MixedText& out, const Value& value) {
  if (value.is(Type::kString)) {
    const std::string& text = value.as_string();
    const bool double_quotes = text.find('\'') != std::string::npos && text.find('"') == std::string::npos;
    write_quoted(out, value.as_text(), double_quotes ? '"' : '\'', python_escape);
  } else if (value.is(Type::kList) || value.is(Type::kTuple)) {
    append_own(out, value.is(Type::kList) ? "[" : "(");
    for (const Value& item : value.items()) {
      if (&item != &value.items().front()) append_own(out, ", ");
      write_repr(out, item);
    }
    append_own(out, value.is(Type::kList) ? "]" : value.length() == 1 ? ",)" : ")");
  } else if (value.is(Type::kDict)) {
    append_own(out, "{");
    for (const auto& member : value.members()) {
      if (&member != &value.members().front()) append_own(out, ", ");
      write_repr(out, member.first);
      append_own(out, ": ");
      write_repr(out, member.second);
    }
    append_own(out, "}");
  } else {
    append(out, value.is(Type::kUndefined) ? MixedText::own("Undefined") : to_text(value));
  }
}

std::string json_scalar(const Value& value) {
  if (value.is(Type::kNone)) return "null";
  if (value.is(Type::kBool)) return value.is_true() ? "true" : "false";
  if (!value.is_number()) value.reject("something that JSON can hold");
  const double number = value.as_number();
  if (std::isfinite(number)) return to_text(value).bytes();
  return std::isnan(number) ? "NaN" : number > 0 ? "Infinity" : "-Infinity";
}

struct JsonWriter {
  const JsonStyle& style;
  MixedText out;

  void write(const Value& value, int level) {
    if (value.is(Type::kString)) return write_string(value.as_text());
    if (value.is(Type::kDict)) return write_dict(value.members(), level);
    if (!value.is(Type::kList) && !value.is(Type::kTuple)) return append_own(out, json_scalar(value));
    write_each("[]", value.length(), level, [&](std::size_t i) { write(value.items()[i], level + 1); });
  }

  void write_string(const MixedText& text) {
    write_quoted(out, text, '"', [&](char32_t code) { return json_escape(code, style.ascii_only); });
  }

  void write_dict(Members members, int level) {
    if (style.sort_keys) std::ranges::stable_sort(members, less, &Members::value_type::first);
    write_each("{}", members.size(), level, [&](std::size_t i) {
      const Value& key = members[i].first;
      write_string(key.is(Type::kString) ? key.as_text() : MixedText::own(json_scalar(key)));
      append(out, style.key_separator);
      write(members[i].second, level + 1);
    });
  }

  void write_each(std::string_view brackets, std::size_t count, int level,
                  const std::function<void(std::size_t)>& write_entry) {
    append_own(out, brackets.substr(0, 1));
    for (std::size_t i = 0; i < count; ++i) {
      if (i > 0) append(out, style.item_separator);
      break_line(level + 1);
      write_entry(i);
    }
    if (count > 0) break_line(level);
    append_own(out, brackets.substr(1));
  }

  void break_line(int level) {
    if (!style.indent) return;
    append_own(out, "\n");
    for (int i = 0; i < level; ++i) append(out, *style.indent);
  }
};

}  // namespace

MixedText to_text(const Value& value) {
  if (value.is(Type::kString)) return value.as_text();
  if (value.is(Type::kUndefined)) return {};
  if (value.is(Type::kNone)) return MixedText::own("None");
  if (value.is(Type::kBool)) return MixedText::own(value.is_true() ? "True" : "False");
  if (value.is(Type::kInteger)) return MixedText::own(std::to_string(value.as_integer()));
  if (value.is(Type::kFloat)) return MixedText::own(float_text(value.as_number()));
  if (!value.is(Type::kList) && !value.is(Type::kTuple) && !value.is(Type::kDict)) value.reject("something to print");
  MixedText text;
  write_repr(text, value);
  return text;
}

MixedText to_json(const Value& value, const JsonStyle& style) {
  JsonWriter writer{style, {}};
  writer.write(value, 0);
  return std::move(writer.out);
}

}  // namespace strop::jinja
