#pragma once

#include <span>
#include <vector>

#include "gpu/arguments/attention.h"
#include "gpu/device_pages.h"
#include "program/graph.h"

namespace strop::gpu {

/// Every sequence's caches and recurrent states.
class KvCaches {
 public:
  KvCaches(const Graph& graph, Stream& stream);

  const KvShape& shape(CacheId id) const { return shapes_[id]; }
  bool has_states() const { return !state_bytes_.empty(); }
  /// What RowState::table points at. It is valid until the next call.
  std::span<std::byte* const> table(int sequence);
  /// As that of PageList.
  void prepare_writes(int sequence, CacheId id, int first, int end);
  void prepare_state(int sequence, StateId id);
  /// As those of Backend.
  void copy_sequence(int from, int to, int length);
  void copy_states(int from, int to);
  void truncate(int sequence, int length);
  std::size_t bytes_in_use() const { return pool_.bytes_in_use(); }

 private:
  struct Sequence {
    std::vector<PageList> caches;
    std::vector<PagePool::Page> states;
  };

  Sequence& find(int sequence);

  const std::vector<CacheLayout>& layouts_;
  Stream& stream_;
  DeviceMemory tables_;
  std::vector<std::size_t> state_bytes_;
  std::vector<KvShape> shapes_;
  DevicePages pool_;
  std::vector<Sequence> sequences_;
  std::vector<std::byte*> table_;
};

}  // namespace strop::gpu
