#include "text/text_file.h"

#include <algorithm>
#include <filesystem>
#include <utility>

#include "base/error.h"

namespace strop {

bool LineReader::read_more() {
  text_.erase(0, std::exchange(start_, 0));
  return stream_.append_to(text_);
}

std::string_view LineReader::take(std::size_t size) {
  const std::string_view taken = ahead().substr(0, size);
  start_ += taken.size();
  taken_line_ = next_line_;
  next_line_ += std::ranges::count(taken, '\n');
  return taken;
}

std::optional<std::string_view> LineReader::next_until(char other_end) {
  const auto is_line_end = [&](char c) { return c == '\n' || c == other_end; };
  std::size_t size = 0;
  do {
    const std::string_view rest = ahead();
    size = std::find_if(rest.begin() + size, rest.end(), is_line_end) - rest.begin();
    if (size > kLongestLine) {
      take(0);
      fail("{} is longer than {} MiB. Split it into lines", place(), kLongestLine >> 20);
    }
  } while (size == ahead().size() && read_more());
  if (ahead().empty()) return std::nullopt;
  return take(size + 1).substr(0, size);
}

std::optional<std::string_view> LineReader::next_filled_line() {
  while (const auto line = next_until('\r')) {
    if (!is_blank(*line)) return line;
  }
  return std::nullopt;
}

std::string LineReader::place() const { return fmt::format("{}: line {}", bytes().name(), taken_line_); }

void require_within_longest_text(const std::string& name, std::uintmax_t size) {
  if (size > kLongestText) fail("{}: it is longer than {} GiB. Split it", name, kLongestText >> 30);
}

std::string read_text(const std::string& path, LineEnds line_ends) {
  TextStream stream(path, line_ends);
  std::string text;
  std::error_code error;
  if (const std::uintmax_t size = std::filesystem::file_size(path, error); !error && path != "-") {
    require_within_longest_text(path, size);
    text.reserve(size);
  }
  for (std::string block; stream.append_to(block); block.clear()) {
    require_within_longest_text(stream.bytes().name(), text.size() + block.size());
    text += block;
  }
  return text;
}

std::string read_stored_text(const std::string& path) {
  std::error_code ignored;
  if (std::filesystem::is_other(path, ignored) || path == "-") fail("{}: expected a regular file", path);
  return read_text(path);
}

}  // namespace strop
