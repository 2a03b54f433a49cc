#include "cli/input.h"

#include <unistd.h>

#include <charconv>

#include "base/error.h"
#include "text/text_file.h"

namespace strop::cli {

void TextInput::declare(Command& command, const std::string& name, const std::string& help) {
  name_ = name;
  command.option(name, text_, help + " (default: standard input)")
      .option("--input", file_, fmt::format("Read {} from a text file, or one from each line of a .jsonl file", name));
}

bool TextInput::is_terminal() const { return !text_ && !file_ && ::isatty(STDIN_FILENO) != 0; }

std::vector<std::string> TextInput::read() const {
  if (text_ && file_) throw UsageError(fmt::format("give {} or --input, not both", name_));
  if (text_) return {*text_};
  if (is_terminal()) {
    throw UsageError(fmt::format("give {}, --input FILE, or text through a pipe", name_));
  }
  const std::string path = file_.value_or("-");
  std::vector<std::string> documents = read_documents(path);
  if (documents.empty()) fail("{}: there is no line to read. Put one JSON string or object on each line", path);
  return documents;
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
