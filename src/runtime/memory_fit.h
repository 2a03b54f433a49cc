#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include "models/model_graph.h"
#include "strop/error.h"

namespace strop {

/// Its message ends with the format that would fit.
class ModelTooLarge : public Error {
 public:
  ModelTooLarge(const std::string& shortage, const std::string& advice)
      : Error(shortage + ". " + advice), shortage_size_(shortage.size()) {}

  /// For a caller to whose users that advice does not apply.
  std::string shortage() const { return {what(), shortage_size_}; }

 private:
  std::size_t shortage_size_;
};

/// Whether a model fits in the memory that is free, judged before any of it is allocated. A GPU is not judged, since it
/// refuses what it cannot hold.
class MemoryFit {
 public:
  /// Throws ModelTooLarge unless the weights and the KV cache of a short text fit.
  MemoryFit(const ModelGraph& model, const std::filesystem::path& folder, const LoadOptions& options);

  /// Throws Error, with a KV format that would fit, unless the cache can grow to so many tokens.
  void require_cache(const ModelGraph& model, int tokens);
  /// Until this is called, room is kept for the weights that a quick start has yet to pack.
  void note_settled() { unpacked_bytes_ = 0; }

 private:
  bool on_cpu_;
  std::size_t unpacked_bytes_ = 0;
  int cache_tokens_ = 0;  ///< the most so far: a cache keeps its pages
};

}  // namespace strop
