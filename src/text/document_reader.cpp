#include "text/document_reader.h"

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <utility>

#include "base/error.h"

namespace strop {
namespace {

// In lower case, without the dot, and from before that of a compressed file.
std::string content_extension(std::string path) {
  for (char& c : path) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  std::filesystem::path name = path;
  for (const char* compressed : {".gz", ".zst", ".zstd", ".xz", ".bz2"}) {
    if (name.extension() == compressed) name.replace_extension();
  }
  return name.has_extension() ? name.extension().string().substr(1) : "";
}

bool names_json(std::string_view name) { return name == "json" || name == "jsonl" || name == "ndjson"; }
bool names_table(std::string_view name) { return name == "csv" || name == "tsv"; }

}  // namespace

DocumentReader::DocumentReader(const std::string& path, TextForm form, Prose prose)
    : extension_(content_extension(path)), form_(std::move(form)), prose_(prose), lines_(path) {
  const std::string& format = form_.format;
  if (format != "auto" && format != "text" && !names_json(format) && !names_table(format)) {
    fail("unknown input format \"{}\"; use text, jsonl, json, csv, tsv or auto", format);
  }
  if (format == "text" && !form_.field.empty()) {
    fail("plain text has no field \"{}\". Leave out the field, or use the format jsonl, csv or tsv", form_.field);
  }
}

// Whole lines, unless the first is very long. They stay in the reader.
std::string DocumentReader::read_opening() {
  constexpr std::size_t kEnough = 1 << 16;
  constexpr std::size_t kMost = 1 << 22;
  // A program that writes a line and waits for its answer has to get one, so there the opening ends at a pause.
  constexpr std::chrono::milliseconds kPause{100};
  for (;;) {
    const std::string_view text = lines_.ahead();
    const std::string_view lines = text.substr(0, text.rfind('\n') + 1);
    const bool paused = prose_ == Prose::kLines && !lines.empty() && !lines_.bytes().arrives_within(kPause);
    if (paused || (lines.size() >= kEnough && !is_blank(lines))) return std::string(lines);
    if (text.size() >= kMost) return std::string(is_blank(lines) ? text : lines);
    if (!lines_.read_more()) return std::string(lines_.ahead()) + (lines_.ahead().ends_with('\n') ? "" : "\n");
  }
}

void DocumentReader::recognise() {
  const bool named = names_json(extension_) || names_table(extension_);
  std::string format = form_.format == "auto" && named ? extension_ : form_.format;
  if (format == "text") return;
  const std::string opening = names_json(format) ? "" : read_opening();
  if (format == "auto") {
    const bool has_field = !form_.field.empty();
    const JsonSigns signs{.plain_strings = extension_ != "txt", .lone_ids = prose_ == Prose::kFilledLines};
    const bool json = opens_as_json(opening, signs);
    format = json ? "json" : has_field || opens_as_table(opening) ? "csv" : "text";
  }
  if (names_json(format)) json_.emplace(lines_, form_);
  if (names_table(format)) table_.emplace(lines_, opening, form_.field, format == "tsv" ? '\t' : ',');
}

bool DocumentReader::next_part(Document& document) {
  if (ended_) return false;
  while (!lines_.ahead().empty() || lines_.read_more()) {
    const std::string_view block = lines_.take(lines_.ahead().size());
    const std::size_t size = block.find_last_not_of('\n') + 1;
    if (size > 0) document.text.assign(std::exchange(held_newlines_, 0), '\n').append(block, 0, size);
    held_newlines_ += block.size() - size;
    document.continues = size > 0;
    if (document.continues) return true;
  }
  return ended_ = true;
}

bool DocumentReader::next(Document& document) {
  if (!std::exchange(recognised_, true)) recognise();
  if (json_) return json_->next(document);
  if (table_) return table_->next(document);
  document = {};
  if (prose_ == Prose::kWhole) return next_part(document);
  const auto line = prose_ == Prose::kLines ? lines_.next_line() : lines_.next_filled_line();
  document.text = line.value_or("");
  return line.has_value();
}

bool DocumentReader::next_text(std::string& text) {
  Document document;
  if (!next(document)) return false;
  if (!document.ids.empty()) {
    fail("{} holds token ids, and this command needs text. To read the numbers as text, give --format text", place());
  }
  text = std::move(document.text);
  return true;
}

bool DocumentReader::has_arrived() const {
  const std::string_view text = lines_.ahead();
  return text.find('\n', json_ || table_ ? text.find_first_not_of(kBlanks) : 0) != std::string_view::npos;
}

std::vector<Document> read_documents(const std::string& path, const TextForm& form, Prose prose) {
  DocumentReader reader(path, form, prose);
  const std::string name = path == "-" ? "standard input" : path;
  std::error_code error;
  std::uintmax_t file_size = std::filesystem::file_size(path, error);
  if (error || path == "-") file_size = 0;
  // A file of records may have any size.
  const std::string format = form.format == "auto" ? content_extension(path) : form.format;
  if (prose == Prose::kWhole && !names_json(format) && !names_table(format))
    require_within_longest_text(name, file_size);
  std::vector<Document> documents;
  for (Document part; reader.next(part);) {
    if (documents.empty() || !documents.back().continues) {
      documents.push_back(std::move(part));
      if (documents.back().continues) documents.back().text.reserve(file_size);
      continue;
    }
    require_within_longest_text(name, documents.back().text.size() + part.text.size());
    documents.back().text += part.text;
    documents.back().continues = part.continues;
  }
  return documents;
}

}  // namespace strop
