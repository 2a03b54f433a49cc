#pragma once

#include <limits>

#include "cpu/kernels.h"
#include "program/pages.h"

namespace strop::cpu {

/// Rows of floats.
struct FloatRows {
  float* data;
  std::size_t stride;
  int count;
};

/// One layer's keys and values. In a page, floats are laid out as matmul weights: keys in panels of 16 positions,
/// values a row a position. Quantised parts are laid out likewise (see KvTile), and become floats a tile at a time.
///
/// A result of score() or mix() does not depend on the other rows, or on how many positions a call covers.
class KvCache {
 public:
  explicit KvCache(const CacheLayout& layout);

  /// As those of PageList.
  void prepare_writes(PagePool& pool, int first, int end);
  void share(const KvCache& other, int end) { pages_.share(other.pages_, end); }
  void truncate(int end) { pages_.truncate(end); }
  /// Takes one head of one position. `scratch` holds write_scratch_bytes().
  void write(const Kernels& kernels, int head, int position, const float* key, const float* value, std::byte* scratch);
  std::size_t write_scratch_bytes() const { return 2 * sizeof(float) * round_up(layout_.head_size, kPanelWidth); }

  /// Puts one head of a query or a key into the order and rotation in which keys are held.
  void to_key_space(const float* head, float* out) const;
  /// Writes the dot products of `queries`, which are in key space, with the keys from `first` to `end`. Both are
  /// multiples of 16.
  void score(const Kernels& kernels, int head, int first, int end, FloatRows queries, FloatRows scores) const;
  /// Writes the sums of the values from `first` to `end` times `weights`. A row of `out` has room for whole panels.
  /// Values that are not quantised can be summed a few panels at a time; the other columns of `out` are left alone.
  void mix(const Kernels& kernels, int head, int first, int end, FloatRows weights, FloatRows out, int first_panel = 0,
           int end_panel = std::numeric_limits<int>::max()) const;

 private:
  /// A part, and where a head's first position of it lies among that head's bytes in a page.
  struct Region : CachePart {
    std::size_t offset;
  };

  void copy_positions(const std::byte* from, std::byte* to, int count) const;
  std::byte* find(const Region& region, int head, int position) const;
  std::ptrdiff_t distance_to_next(const Region& region, int head, int position, int first, int end) const;
  void write_key(const Kernels& kernels, const Region& region, int head, int position, const float* key,
                 std::byte* scratch);
  void write_value(const Kernels& kernels, int head, int position, const float* value, std::byte* scratch);

  CacheLayout layout_;
  Region values_;
  std::array<Region, 2> keys_;
  std::size_t head_bytes_;  ///< of one head in one page
  PageList pages_;
};

}  // namespace strop::cpu
