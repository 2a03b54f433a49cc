#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "text/document_reader.h"

namespace strop::cli {

/// The lines of a text file, blank ones included, or the documents of JSON or a table.
std::vector<std::string> read_all_lines(const std::string& path, const TextForm& form = {});

/// Gives as many lines at once as can be had without waiting. A file is read and checked before its first batch.
class LineBatches {
 public:
  /// "-" is standard input.
  explicit LineBatches(const std::string& path, const TextForm& form = {});

  /// Empty at the end. The lines last until the next call.
  std::span<const std::string> next();
  /// The share of a file that has been given out. A pipe has none.
  std::optional<double> progress() const;

 private:
  std::optional<DocumentReader> pipe_;
  std::vector<std::string> lines_;
  std::size_t given_ = 0;
};

}  // namespace strop::cli
