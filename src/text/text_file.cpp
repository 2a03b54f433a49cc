#include "text/text_file.h"

#include <iconv.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <memory>

#include "base/error.h"
#include "base/json.h"
#include "text/utf8.h"

namespace strop {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";

std::string display_name(const std::string& path) { return path == "-" ? "standard input" : path; }

bool is_utf16(std::string_view bytes) { return bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"); }

std::string read_bytes(const std::string& path) {
  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> opened(path == "-" ? nullptr : std::fopen(path.c_str(), "rbe"),
                                                               [](std::FILE* file) { return std::fclose(file); });
  std::FILE* file = path == "-" ? stdin : opened.get();
  if (file == nullptr) fail("{}: cannot open it: {}", path, std::strerror(errno));
  std::string bytes;
  std::string block(1 << 16, '\0');
  while (const std::size_t size = std::fread(block.data(), 1, block.size(), file)) {
    const std::string_view fresh(block.data(), size);
    bytes += fresh;
    // What follows a NUL is refused anyway, and a device may never end.
    if (!is_utf16(bytes) && fresh.find('\0') != std::string_view::npos) break;
  }
  if (std::ferror(file) != 0) fail("{}: cannot read it: {}", display_name(path), std::strerror(errno));
  return bytes;
}

[[noreturn]] void reject_encoding(const std::string& path, std::string_view text_before, std::string_view problem) {
  fail("{}: line {} {}. Save the file as UTF-8, for example with `iconv -f ENCODING -t UTF-8`", display_name(path),
       1 + std::ranges::count(text_before, '\n'), problem);
}

std::string from_utf16(std::string bytes, const std::string& path) {
  std::string text(bytes.size() / 2 * 3, '\0');
  iconv_t converter = iconv_open("UTF-8", bytes[0] == '\xFF' ? "UTF-16LE" : "UTF-16BE");
  if (reinterpret_cast<std::intptr_t>(converter) == -1) {
    reject_encoding(path, "", "is UTF-16, which this system's iconv cannot read");
  }
  char* input = bytes.data();
  char* output = text.data();
  std::size_t input_left = bytes.size();
  std::size_t output_left = text.size();
  iconv(converter, &input, &input_left, &output, &output_left);
  iconv_close(converter);
  text.resize(text.size() - output_left);
  if (input_left > 0) reject_encoding(path, text, "is not valid UTF-16");
  return text;
}

void drop_returns_before_newlines(std::string& text) {
  std::size_t kept = 0;
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[kept++] = text[i];
  }
  text.resize(kept);
}

bool is_json_lines(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension == ".jsonl" || extension == ".ndjson";
}

}  // namespace

std::string read_text(const std::string& path) {
  std::string text = read_bytes(path);
  if (text.starts_with("\xFF\xFE\0\0"sv) || text.starts_with("\0\0\xFE\xFF"sv)) reject_encoding(path, "", "is UTF-32");
  if (is_utf16(text)) text = from_utf16(std::move(text), path);
  const std::string_view valid = std::string_view(text).substr(0, valid_utf8_size(text));
  if (const std::size_t nul = valid.find('\0'); nul != std::string_view::npos) {
    reject_encoding(path, valid.substr(0, nul), "has a NUL byte, as in binary data or UTF-16 with no byte-order mark");
  }
  if (valid.size() < text.size()) reject_encoding(path, valid, "is not UTF-8");
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  drop_returns_before_newlines(text);
  return text;
}

std::vector<std::string> read_documents(const std::string& path) {
  std::string text = read_text(path);
  std::vector<std::string> documents;
  if (!is_json_lines(path)) {
    while (text.ends_with('\n')) text.pop_back();
    documents.push_back(std::move(text));
    return documents;
  }
  std::size_t number = 1;
  for (std::size_t begin = 0; begin < text.size(); ++number) {
    const std::string_view line = std::string_view(text).substr(begin, text.find('\n', begin) - begin);
    begin += line.size() + 1;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    const Json value = Json::parse(line, fmt::format("{}: line {}", path, number));
    if (!value.is_string() && !value.is_object()) value.reject(R"(must be a string or an object with "text")");
    documents.push_back(value.is_string() ? value.string() : value["text"].string());
  }
  return documents;
}

}  // namespace strop
