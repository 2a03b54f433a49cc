#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "store/background.h"
#include "store/manifest.h"
#include "store/shard.h"

namespace strop::store {

/// Takes shards from memory to the manifest. One shard is written while the one before it is flushed. After a failure
/// nothing more is committed, and every call throws it.
class Committer {
 public:
  Committer(std::filesystem::path folder, Manifest manifest);

  /// `image` is page-aligned, and has each column where a full shard has it. It is in use until the next call returns.
  /// The `last` shard may be short or empty, and finishes the store.
  void submit(std::byte* image, std::size_t rows, bool last, const Poll& poll = {});
  void wait();
  void check() const;
  std::uint64_t committed_rows() const { return committed_rows_; }

 private:
  std::size_t complete_image(std::byte* image, std::size_t shard, std::size_t rows) const;
  void write(std::byte* image, std::size_t rows, bool last);
  void record_failure_of(const std::function<void()>& step);

  std::filesystem::path folder_;
  Manifest manifest_;
  ShardFormat format_;
  std::size_t next_shard_;
  std::atomic<std::uint64_t> committed_rows_;
  mutable std::mutex failure_mutex_;
  std::optional<std::string> failure_;
  // Destroyed from the last: `writing_` starts jobs of `flushing_`, and both use the members above.
  Background flushing_;
  Background writing_;
};

}  // namespace strop::store
