#pragma once

#include <filesystem>
#include <string>
#include <utility>

#include "runtime/open_model.h"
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

  /// Throws Error, with a KV format that would fit, unless the cache can grow to so many tokens. It has `held`
  /// bytes already.
  void require_cache(const ModelGraph& model, int tokens, std::size_t held);
  /// What was free besides the whole model and its working memory, without swap.
  std::size_t spare_bytes() const { return spare_bytes_; }
  /// Until this is called, room is kept for the weights that a quick start has yet to pack.
  void note_settled() { unpacked_bytes_ = 0; }

 private:
  bool on_cpu_;
  std::size_t unpacked_bytes_ = 0;
  std::size_t spare_bytes_ = 0;
  int cache_tokens_ = 0;  ///< the most that were found to fit
};

/// Throws the ModelTooLarge that a Session would, for a caller that has long work to do before it makes one.
void require_memory_for(const OpenedModel& opened, const LoadOptions& options);

}  // namespace strop
