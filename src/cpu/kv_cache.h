#pragma once

#include <vector>

#include "base/buffer.h"
#include "cpu/kernels.h"
#include "program/graph.h"

namespace strop::cpu {

/// One layer's keys and values, in pages that are allocated as the sequence grows and reused once a window has
/// passed them. Both are laid out as matmul weights: keys in panels of 16 positions, values a row a position.
class KvCache {
 public:
  static constexpr int kPagePositions = 128;

  explicit KvCache(const CacheLayout& layout);

  const CacheLayout& layout() const { return layout_; }
  /// The head size in whole panels.
  int value_width() const { return value_width_; }

  /// Makes room for the positions below `end`.
  void reserve(int end);
  /// Takes over the positions that a cache of the same layout holds below `end`.
  void copy_from(const KvCache& other, int end);
  /// Takes all heads of one position.
  void write(const Kernels& kernels, int position, const float* keys, const float* values);

  /// From `position` to the end of its page. For keys, `position` is a multiple of 16.
  Panels keys(int head, int position) const;
  Panels values(int head, int position) const;

 private:
  std::byte* key_panel(int head, int position) const;
  std::byte* value_row(int head, int position) const;
  std::byte* head_in_page(int head, int position) const;
  template <class Element>
  void write_as(const Kernels& kernels, int position, const float* keys, const float* values);

  CacheLayout layout_;
  int value_width_;
  std::size_t element_bytes_;
  std::size_t key_bytes_;   ///< of one head in one page
  std::size_t head_bytes_;  ///< its keys and values
  int most_pages_;
  std::vector<Buffer> pages_;
};

}  // namespace strop::cpu
