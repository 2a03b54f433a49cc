#include "cli/line_batches.h"

#include <algorithm>
#include <filesystem>

namespace strop::cli {
namespace {

// A batch's last few lines cannot fill a step, which a long batch makes up for.
constexpr std::size_t kBatchLines = 512;

}  // namespace

std::vector<std::string> read_all_lines(const std::string& path) {
  if (has_json_lines_extension(path)) return read_documents(path);
  std::vector<std::string> lines;
  LineReader reader(path);
  while (const std::optional<std::string_view> line = reader.next_line()) lines.emplace_back(*line);
  return lines;
}

LineBatches::LineBatches(const std::string& path) {
  std::error_code ignored;
  if (path != "-" && (has_json_lines_extension(path) || std::filesystem::is_regular_file(path, ignored))) {
    lines_ = read_all_lines(path);
  } else {
    pipe_.emplace(path);
  }
}

std::span<const std::string> LineBatches::next() {
  if (!pipe_) {
    const auto batch = std::span(lines_).subspan(given_, std::min(kBatchLines, lines_.size() - given_));
    given_ += batch.size();
    return batch;
  }
  lines_.clear();
  while (lines_.empty() || (lines_.size() < kBatchLines && pipe_->has_line())) {
    const std::optional<std::string_view> line = pipe_->next_line();
    if (!line) break;
    lines_.emplace_back(*line);
  }
  return lines_;
}

std::optional<double> LineBatches::progress() const {
  if (pipe_ || lines_.empty()) return std::nullopt;
  return static_cast<double>(given_) / static_cast<double>(lines_.size());
}

}  // namespace strop::cli
