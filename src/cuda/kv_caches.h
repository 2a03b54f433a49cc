#pragma once

#include <vector>

#include "cuda/attention.h"
#include "program/graph.h"

namespace strop::cuda {

/// Every sequence's caches. One moves when it grows, so kernels look it up in its sequence's table, which stays.
class KvCaches {
 public:
  KvCaches(const std::vector<CacheLayout>& layouts, Stream& stream);

  const KvShape& shape(CacheId id) const { return shapes_[id]; }
  /// In device memory, by CacheId.
  std::byte* const* table(int sequence) { return find(sequence).table.as<std::byte*>(); }
  /// Makes room for the positions below `length`, and keeps those that the cache holds.
  void reserve(int sequence, CacheId id, int length);
  /// As Backend::copy_sequence.
  void copy_sequence(int from, int to, int length);
  /// Ends a sequence. Its smallest caches are kept for the next, since freeing memory waits for the device.
  void release(int sequence);
  std::size_t bytes_in_use() const;

 private:
  struct Sequence {
    DeviceMemory table;
    std::vector<DeviceMemory> caches;
    bool is_used = false;
  };

  Sequence& find(int sequence);

  const std::vector<CacheLayout>& layouts_;
  Stream& stream_;
  DeviceMemory tables_;
  std::vector<KvShape> shapes_;
  std::vector<Sequence> sequences_;
};

}  // namespace strop::cuda
