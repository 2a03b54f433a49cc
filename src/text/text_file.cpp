#include "text/text_file.h"

#include <fcntl.h>
#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <cctype>
#include <cerrno>
#include <cstring>
#include <filesystem>
#include <utility>

#include "base/error.h"
#include "base/json.h"
#include "text/utf8.h"

namespace strop {

/// Decodes a file block by block.
class TextStream {
 public:
  explicit TextStream(const std::string& path)
      : name_(path == "-" ? "standard input" : path),
        file_(path == "-" ? ::fcntl(STDIN_FILENO, F_DUPFD_CLOEXEC, 0) : ::open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
    if (file_ < 0) fail("{}: cannot open it: {}", name_, std::strerror(errno));
  }
  TextStream(const TextStream&) = delete;
  TextStream& operator=(const TextStream&) = delete;
  ~TextStream() {
    if (converter_) iconv_close(*converter_);
    ::close(file_);
  }

  const std::string& name() const { return name_; }

  /// Returns false, and appends nothing, once the file has ended.
  bool append_to(std::string& out) {
    if (ended_) return false;
    read_block();
    if (!std::exchange(started_, true)) choose_encoding();
    std::string text = std::move(held_);
    text += converter_ ? from_utf16() : std::exchange(bytes_, {});
    // A character or a CRLF may straddle two blocks.
    const std::size_t held = ended_ ? 0 : text.ends_with('\r') ? 1 : incomplete_utf8_size(text);
    held_ = text.substr(text.size() - held);
    text.resize(text.size() - held);
    require_text(text);
    lines_ += std::ranges::count(text, '\n');
    constexpr std::string_view kMark = "\xEF\xBB\xBF";
    const bool first = !text.empty() && !std::exchange(past_mark_, true);
    std::string_view rest = std::string_view(text).substr(first && text.starts_with(kMark) ? kMark.size() : 0);
    for (std::size_t end = 0; (end = rest.find("\r\n")) != std::string_view::npos; rest.remove_prefix(end + 1))
      out += rest.substr(0, end);
    out += rest;
    return true;
  }

 private:
  void read_block() {
    constexpr std::size_t kBlock = 1 << 16;
    const std::size_t kept = bytes_.size();
    bytes_.resize(kept + kBlock);
    ssize_t size = 0;
    while ((size = ::read(file_, bytes_.data() + kept, kBlock)) < 0 && errno == EINTR) {
    }
    if (size < 0) fail("{}: cannot read it: {}", name_, std::strerror(errno));
    bytes_.resize(kept + size);
    ended_ = size == 0;
  }

  [[noreturn]] void reject(std::string_view text_before, std::string_view problem) const {
    fail("{}: line {} {}. Save the file as UTF-8, for example with `iconv -f ENCODING -t UTF-8`", name_,
         lines_ + 1 + std::ranges::count(text_before, '\n'), problem);
  }

  void choose_encoding() {
    using namespace std::string_view_literals;
    // A pipe may deliver a byte-order mark in pieces.
    while (!ended_ && bytes_.size() < 4 && "\xFF\xFE\0"sv.find(bytes_[0]) != std::string_view::npos) read_block();
    if (bytes_.starts_with("\xFF\xFE\0\0"sv) || bytes_.starts_with("\0\0\xFE\xFF"sv)) reject("", "is UTF-32");
    if (!bytes_.starts_with("\xFF\xFE") && !bytes_.starts_with("\xFE\xFF")) return;
    iconv_t converter = iconv_open("UTF-8", bytes_[0] == '\xFF' ? "UTF-16LE" : "UTF-16BE");
    if (reinterpret_cast<std::intptr_t>(converter) == -1)
      reject("", "is UTF-16, which this system's iconv cannot read");
    converter_ = converter;
  }

  std::string from_utf16() {
    std::string text(bytes_.size() / 2 * 3, '\0');
    char* input = bytes_.data();
    char* output = text.data();
    std::size_t input_left = bytes_.size();
    std::size_t output_left = text.size();
    iconv(*converter_, &input, &input_left, &output, &output_left);
    const bool cut_short = errno == EINVAL && !ended_;
    text.resize(text.size() - output_left);
    if (input_left > 0 && !cut_short) reject(text, "is not valid UTF-16");
    bytes_.erase(0, bytes_.size() - input_left);
    return text;
  }

  void require_text(std::string_view text) const {
    const std::string_view valid = text.substr(0, valid_utf8_size(text));
    if (const std::size_t nul = valid.find('\0'); nul != std::string_view::npos) {
      reject(valid.substr(0, nul), "has a NUL byte, as in binary data or UTF-16 with no byte-order mark");
    }
    if (valid.size() < text.size()) reject(valid, "is not UTF-8");
  }

  std::string name_;
  int file_;
  std::optional<iconv_t> converter_;
  std::string bytes_;  ///< read, and not yet decoded
  std::string held_;   ///< decoded, and not yet handed out
  std::int64_t lines_ = 0;
  bool started_ = false;
  bool past_mark_ = false;
  bool ended_ = false;
};

LineReader::LineReader(const std::string& path) : stream_(std::make_unique<TextStream>(path)) {}
LineReader::~LineReader() = default;

std::optional<std::string_view> LineReader::next_until(char other_end) {
  ++number_;
  const auto is_line_end = [&](char c) { return c == '\n' || c == other_end; };
  std::size_t size = 0;
  for (;;) {
    const std::string_view rest = std::string_view(text_).substr(start_);
    size = std::find_if(rest.begin() + size, rest.end(), is_line_end) - rest.begin();
    if (size > kLongestLine) fail("{} is longer than {} MiB. Split it into lines", place(), kLongestLine >> 20);
    if (size < rest.size()) break;
    text_.erase(0, std::exchange(start_, 0));
    if (stream_->append_to(text_)) continue;
    if (size == 0) return std::nullopt;
    text_ += '\n';
  }
  return std::string_view(text_).substr(std::exchange(start_, start_ + size + 1), size);
}

std::optional<std::string_view> LineReader::next_filled_line() {
  while (const auto line = next_until('\r')) {
    if (std::ranges::any_of(*line, [](char c) { return c != ' ' && c != '\t'; })) return line;
  }
  return std::nullopt;
}

std::string LineReader::place() const { return fmt::format("{}: line {}", stream_->name(), number_); }

bool has_json_lines_extension(const std::string& path) {
  std::string extension = std::filesystem::path(path).extension();
  for (char& c : extension) c = static_cast<char>(std::tolower(static_cast<unsigned char>(c)));
  return extension == ".jsonl" || extension == ".ndjson";
}

std::string read_text(const std::string& path) {
  TextStream stream(path);
  const auto require_within_limit = [&](std::uintmax_t size) {
    if (size > kLongestText) fail("{}: it is longer than {} GiB. Split it", stream.name(), kLongestText >> 30);
  };
  std::string text;
  std::error_code error;
  if (const std::uintmax_t size = std::filesystem::file_size(path, error); !error && path != "-") {
    require_within_limit(size);
    text.reserve(size);
  }
  for (std::string block; stream.append_to(block); block.clear()) {
    require_within_limit(text.size() + block.size());
    text += block;
  }
  return text;
}

std::string read_stored_text(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored) || path == "-") fail("{}: expected a regular file", path);
  return read_text(path);
}

std::vector<std::string> read_documents(const std::string& path) {
  std::vector<std::string> documents;
  if (!has_json_lines_extension(path)) {
    std::string text = read_text(path);
    while (text.ends_with('\n')) text.pop_back();
    documents.push_back(std::move(text));
    return documents;
  }
  visit_documents(path, [&](std::string_view document, bool /*ends_document*/) {
    documents.emplace_back(document);
    return true;
  });
  return documents;
}

void visit_documents(const std::string& path,
                     const std::function<bool(std::string_view part, bool ends_document)>& visit) {
  if (has_json_lines_extension(path)) {
    LineReader lines(path);
    while (const auto line = lines.next_filled_line()) {
      const Json value = Json::parse(*line, lines.place());
      if (!value.is_string() && !value.is_object()) value.reject(R"(must be a string or an object with "text")");
      if (!visit(value.is_string() ? value.string() : value["text"].string(), true)) return;
    }
    return;
  }
  TextStream stream(path);
  std::size_t newlines = 0;  // held back until other text follows them
  for (std::string block; stream.append_to(block); block.clear()) {
    const std::size_t size = block.find_last_not_of('\n') + 1;
    if (size > 0 && !visit(std::string(std::exchange(newlines, 0), '\n').append(block, 0, size), false)) return;
    newlines += block.size() - size;
  }
  visit("", true);
}

}  // namespace strop
