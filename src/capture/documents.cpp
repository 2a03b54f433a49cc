#include "capture/documents.h"

#include <limits>

#include "base/error.h"
#include "base/json.h"

namespace strop {
namespace {

// A pipe has no extension to go by, and JSON read as text would be captured without complaint.
bool is_json_record(std::string_view line) {
  try {
    return Json::parse(line, "").is_object();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

DocumentReader::DocumentReader(const CaptureOptions& options) : lines_(options.input), field_(options.field) {
  if (options.format == "text") {
    if (!field_.empty()) fail("plain text has no field \"{}\". Leave out the field, or use the format jsonl", field_);
    json_ = false;
  } else if (options.format != "jsonl" && options.format != "auto") {
    fail("unknown input format \"{}\"; use text, jsonl or auto", options.format);
  } else if (options.format == "jsonl" || !field_.empty() || has_json_lines_extension(options.input) ||
             options.input.ends_with(".json")) {
    // A .json file is JSON Lines under another name, or one value over many lines, which must not pass for prose.
    json_ = true;
  }
}

bool DocumentReader::next(Document& document) {
  const auto line = lines_.next_filled_line();
  if (!line) return false;
  if (!json_) json_ = is_json_record(*line);
  document = {};
  if (*json_) {
    parse(*line, document);
  } else {
    document.text = *line;
  }
  return true;
}

void DocumentReader::parse(std::string_view line, Document& document) const {
  Json value = Json::parse(line, place());
  if (value.is_object()) {
    const bool tokenized = !value.contains("text") && value.contains("input_ids");
    const std::string field = !field_.empty() ? field_ : tokenized ? "input_ids" : "text";
    if (!value.contains(field)) value[field].reject("is missing. Name the field that holds the text with --field");
    value = value[field];
  }
  if (value.is_string()) {
    document.text = value.string();
    return;
  }
  if (!value.is_array()) value.reject("must be a string or a list of token ids");
  for (std::size_t i = 0; i < value.size(); ++i) {
    const Json id = value.at(i);
    if (!id.is_number()) id.reject("is not a token id. Put each document on a line of its own");
    document.ids.push_back(id.integer(0, std::numeric_limits<TokenId>::max()));
  }
}

}  // namespace strop
