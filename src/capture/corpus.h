#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "strop/capture.h"
#include "text/document_reader.h"

namespace strop {

/// The documents of a capture, from its files one after another or from its caller. They are read once.
class Corpus {
 public:
  /// `options` must outlive it. Throws Error for an input that is missing or cannot be read here.
  explicit Corpus(const CaptureOptions& options);

  /// Returns false after the last.
  bool next(CaptureDocument& document);
  /// Names the last document in errors.
  std::string place() const;
  /// Names them all.
  std::string name() const;

 private:
  bool next_in_file(CaptureDocument& document);
  void open(const std::string& path);

  const CaptureOptions& options_;
  std::vector<std::string> files_;
  std::size_t opened_ = 0;
  std::optional<DocumentReader> reader_;
  DocumentSource parquet_;
  std::uint64_t taken_ = 0;  ///< from the caller, or from this Parquet file
};

}  // namespace strop
