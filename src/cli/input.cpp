#include "cli/input.h"

#include <unistd.h>

#include <charconv>

#include "base/error.h"
#include "text/document_reader.h"

namespace strop::cli {

void add_text_form_options(Command& command, TextForm& form) {
  command.option("--field", form.field, "The JSON key or the table's column that holds the text (default: text)")
      .option("--format", form.format, "text, jsonl, json, csv, tsv, or auto: by the file's name and content");
}

void TextInput::declare(Command& command, const std::string& name, const std::string& help) {
  name_ = name;
  command.option(name, text_, help + " (default: standard input)")
      .option("--input", file_, fmt::format("Read {} from a text file, or one from each record of JSON or CSV", name));
  add_text_form_options(command, form_);
}

bool TextInput::is_terminal() const { return !text_ && !file_ && ::isatty(STDIN_FILENO) != 0; }

std::vector<std::string> TextInput::read(bool as_ids) const {
  if (text_ && file_) throw UsageError(fmt::format("give {} or --input, not both", name_));
  if (text_) return {*text_};
  if (is_terminal()) {
    throw UsageError(fmt::format("give {}, --input FILE, or text through a pipe", name_));
  }
  const std::string path = file_.value_or("-");
  const std::string name = path == "-" ? "standard input" : path;
  std::vector<std::string> texts;
  for (Document& document : read_documents(path, form_)) {
    if (!document.ids.empty() && !as_ids) {
      fail(
          "{}: document {} is token ids, which need `strop run --ids`. To read the numbers as text, give --format text",
          name, texts.size() + 1);
    }
    texts.push_back(document.ids.empty() ? std::move(document.text) : join_ids(document.ids));
  }
  if (texts.empty()) fail("{}: there is no line to read. Put one document on each line", name);
  return texts;
}

std::vector<TokenId> parse_ids(std::string_view text) {
  constexpr std::string_view kSeparators = " \t\r\n,[]";
  std::vector<TokenId> ids;
  for (std::size_t start = text.find_first_not_of(kSeparators); start != std::string_view::npos;) {
    const std::string_view word = text.substr(start, text.find_first_of(kSeparators, start) - start);
    const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), ids.emplace_back());
    if (error != std::errc() || end != word.data() + word.size()) {
      fail("\"{}\" is not a token id. With --ids the prompt is whole numbers, such as 15,7,42", word.substr(0, 40));
    }
    start = text.find_first_not_of(kSeparators, start + word.size());
  }
  return ids;
}

std::string join_ids(std::span<const TokenId> ids) {
  std::string text;
  for (const TokenId id : ids) text += (text.empty() ? "" : " ") + std::to_string(id);
  return text;
}

}  // namespace strop::cli
