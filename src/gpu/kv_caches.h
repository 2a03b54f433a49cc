#pragma once

#include <map>
#include <vector>

#include "gpu/arguments/attention.h"
#include "gpu/runtime.h"
#include "program/graph.h"

namespace strop::gpu {

/// Every sequence's caches and recurrent states. One moves when it grows, so kernels look it up in its sequence's
/// table, which stays.
class KvCaches {
 public:
  KvCaches(const Graph& graph, Stream& stream);

  const KvShape& shape(CacheId id) const { return shapes_[id]; }
  bool has_states() const { return !state_bytes_.empty(); }
  int place_of_state(StateId id) const { return static_cast<int>(shapes_.size()) + id; }
  /// In device memory: the caches by CacheId, and then the states. It may queue a copy that brings it up to date.
  std::byte* const* table(int sequence);
  /// Makes room for the positions below `length`, and keeps those that the cache holds.
  void reserve(int sequence, CacheId id, int length);
  void reserve_state(int sequence, StateId id);
  /// As those of Backend.
  void copy_sequence(int from, int to, int length);
  void copy_states(int from, int to);
  /// Ends a sequence.
  void release(int sequence);
  /// Frees the memory of ended sequences, if there is much of it.
  void trim();
  std::size_t bytes_in_use() const { return bytes_in_use_; }

 private:
  struct Sequence {
    DeviceMemory table;
    std::vector<DeviceMemory> entries;
    bool has_moved = false;
  };

  Sequence& find(int sequence);
  void grow(int sequence, int place, std::size_t bytes);
  DeviceMemory take(std::size_t bytes);
  void give_back(DeviceMemory memory);
  void free_spares();

  const std::vector<CacheLayout>& layouts_;
  Stream& stream_;
  DeviceMemory tables_;
  std::vector<KvShape> shapes_;
  std::vector<std::size_t> state_bytes_;
  std::vector<Sequence> sequences_;
  std::size_t bytes_in_use_ = 0;
  /// By size. Allocating is slow and freeing has to wait for the stream, while reuse on the same stream needs no wait.
  std::multimap<std::size_t, DeviceMemory> spares_;
  std::size_t spare_bytes_ = 0;
};

}  // namespace strop::gpu
