#pragma once

#include <span>
#include <vector>

#include "gpu/arguments/frame.h"
#include "gpu/kv_caches.h"
#include "program/backend.h"

namespace strop::gpu {

/// A run's Frame, its RowStates, their lists and their tables of pages, which reach the device in one copy.
class FrameBuffer {
 public:
  explicit FrameBuffer(Driver& driver) : driver_(driver) {}

  /// For an arranged run. Writes the host's copy; no upload may be pending. True if the device's copy has moved, so
  /// that recordings are void.
  bool write(const RunArguments& arguments, int last_rows, int bucket, KvCaches& caches);
  void upload(Stream& stream) const { stream.upload(device_.data(), host_.data(), used_); }
  /// Waits for the stream.
  void read_chosen(Stream& stream, std::span<TokenId> chosen) const;

  /// On the device.
  Frame* frame() const { return device_.as<Frame>(); }
  RowState* states() const { return reinterpret_cast<RowState*>(device_.data() + sizeof(Frame)); }

 private:
  void lay_out(const RunArguments& arguments, int last_rows, int bucket, KvCaches& caches);
  void lay_out_chain(const Chain& chain, Frame& frame);
  void lay_out_stretches(std::span<const Segment> segments, Frame& frame);
  void put(std::size_t offset, const void* data, std::size_t bytes);
  template <class T>
  const T* append_all(std::span<const T> items);
  TokenList append(std::span<const TokenId> ids, std::size_t spare = 0);

  Driver& driver_;
  PinnedMemory host_;
  DeviceMemory device_;
  std::size_t used_ = 0;  ///< may pass the size, and then tells how far to grow
  std::size_t chosen_offset_ = 0;
  std::vector<int> sequences_;  ///< by stretch
};

}  // namespace strop::gpu
