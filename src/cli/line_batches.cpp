#include "cli/line_batches.h"

#include <algorithm>
#include <filesystem>

namespace strop::cli {
namespace {

// A batch's last few lines cannot fill a step, which a long batch makes up for.
constexpr std::size_t kBatchLines = 512;

}  // namespace

std::vector<std::string> read_all_lines(const std::string& path, const TextForm& form) {
  std::vector<std::string> lines;
  DocumentReader reader(path, form, Prose::kLines);
  for (std::string line; reader.next_text(line);) lines.push_back(std::move(line));
  return lines;
}

LineBatches::LineBatches(const std::string& path, const TextForm& form) {
  std::error_code ignored;
  if (path != "-" && std::filesystem::is_regular_file(path, ignored)) {
    lines_ = read_all_lines(path, form);
  } else {
    pipe_.emplace(path, form, Prose::kLines);
  }
}

std::span<const std::string> LineBatches::next() {
  if (!pipe_) {
    const auto batch = std::span(lines_).subspan(given_, std::min(kBatchLines, lines_.size() - given_));
    given_ += batch.size();
    return batch;
  }
  lines_.clear();
  while (lines_.empty() || (lines_.size() < kBatchLines && pipe_->has_arrived())) {
    std::string line;
    if (!pipe_->next_text(line)) break;
    lines_.push_back(std::move(line));
  }
  return lines_;
}

std::optional<double> LineBatches::progress() const {
  if (pipe_ || lines_.empty()) return std::nullopt;
  return static_cast<double>(given_) / static_cast<double>(lines_.size());
}

}  // namespace strop::cli
