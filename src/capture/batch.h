#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "program/backend.h"

namespace strop {

/// A stretch of a document that the model sees by itself.
struct Window {
  std::int64_t document = 0;
  std::int32_t position = 0;  ///< how many tokens the document's earlier windows have
  std::vector<TokenId> ids;
};

/// Fills in the next window, or returns false after the last.
using WindowSource = std::function<bool(Window&)>;

/// The rows of one run: windows side by side, without padding.
struct WindowBatch {
  std::vector<TokenId> tokens;
  std::vector<std::int64_t> documents;
  std::vector<std::int32_t> positions;  ///< in the document
  std::vector<Segment> segments;
};

/// Packs windows into batches, in order. Only a window with more than `max_rows` tokens is spread over several.
class Batcher {
 public:
  Batcher(WindowSource source, int max_rows);

  /// Returns false after the last batch.
  bool next(WindowBatch& batch);

 private:
  WindowSource source_;
  std::size_t max_rows_;
  Window window_;
  std::size_t taken_ = 0;
  bool more_;
};

}  // namespace strop
