#pragma once

#include <bit>
#include <numeric>
#include <utility>

#include "base/arithmetic.h"
#include "base/buffer.h"
#include "sparse/geometry.h"
#include "sparse/parallel.h"

// A key holds a point's coordinates in bit fields, so keys sort as coordinates do. It is a uint64 where that is enough.
namespace strop::sparse {

__extension__ using WideKey = unsigned __int128;

class KeyLayout {
 public:
  /// Each field can hold its entry of `largest`.
  explicit KeyLayout(const Point& largest) {
    for (int field = kAxes; field >= 0; --field) {
      const int width = static_cast<int>(std::bit_width(largest[field]));
      shifts_[field] = bits_;
      masks_[field] = static_cast<std::uint32_t>((std::uint64_t{1} << width) - 1);
      bits_ += width;
    }
  }

  int bits() const { return bits_; }

  /// A negative value wraps, so that adding the result to a key subtracts.
  template <class Key>
  Key place(int field, std::int64_t value) const {
    return static_cast<Key>(value) << shifts_[field];
  }
  template <class Key>
  std::uint32_t read(int field, Key key) const {
    return static_cast<std::uint32_t>(key >> shifts_[field]) & masks_[field];
  }
  template <class Key>
  Key encode(const Point& point) const {
    const auto part = [&](int field) { return place<Key>(field, point[field] & masks_[field]); };
    return part(0) | part(1) | part(2) | part(3) | part(4);
  }

 private:
  std::array<int, kAxes + 1> shifts_{};
  Point masks_{};
  int bits_ = 0;
};

/// A list of keys ends with this many that are above all others, so that searches need no bounds.
constexpr int kSentinels = 4;

/// The first place from `place` on whose key is at least `wanted`. It is mostly a few steps away, and counting those
/// steps avoids a branch that cannot be predicted.
template <class Key>
[[gnu::always_inline]] inline std::size_t seek(const Key* keys, std::size_t place, Key wanted) {
  while (keys[place + 3] < wanted) [[unlikely]] {
      place += kSentinels;
    }
  return place + (keys[place] < wanted) + (keys[place + 1] < wanted) + (keys[place + 2] < wanted);
}

/// The voxels' keys in ascending order, then the sentinels, and the row that each came from. Equal keys keep their
/// order.
template <class Key>
class SortedKeys {
 public:
  SortedKeys(std::span<const std::int32_t> coords, int dimensions, const KeyLayout& layout, ThreadPool& pool)
      : SortedKeys(coords.size() / (dimensions + 1)) {
    const Shares shares(pool, count_);
    shares.run([&](std::size_t, std::size_t first, std::size_t last) {
      const KeyLayout local = layout;
      Key* const out = keys_.as<Key>();
      for (std::size_t row = first; row < last; ++row) {
        out[row] = local.encode<Key>(point_at(coords.data(), row, dimensions));
      }
      std::iota(rows_.as<std::uint32_t>() + first, rows_.as<std::uint32_t>() + last, first);
    });
    if (!std::is_sorted(keys(), keys() + count_)) sort(layout.bits(), shares);
  }

  std::size_t size() const { return count_; }
  const Key* keys() const { return keys_.as<Key>(); }
  const std::uint32_t* rows() const { return rows_.as<std::uint32_t>(); }
  Buffer take_rows() { return std::move(rows_); }

 private:
  static constexpr int kMostDigitBits = 12;

  explicit SortedKeys(std::size_t count)
      : count_(count), keys_((count + kSentinels) * sizeof(Key)), rows_(count * sizeof(std::uint32_t)) {
    std::fill_n(keys_.as<Key>() + count, kSentinels, ~Key{0});
  }

  // A radix sort, lowest digit first.
  void sort(int bits, const Shares& shares) {
    const int digit_bits = ceil_div(bits, ceil_div(bits, kMostDigitBits));
    const std::size_t digits = std::size_t{1} << digit_bits;
    std::vector<std::uint32_t> places(shares.size() * digits);
    SortedKeys other(count_);
    for (int shift = 0; shift < bits; shift += digit_bits) {
      const auto digit_of = [shift, digits](Key key) { return static_cast<std::size_t>(key >> shift) & (digits - 1); };
      std::ranges::fill(places, 0);
      shares.run([&, digit_of](std::size_t share, std::size_t first, std::size_t last) {
        count_digits(first, last, digit_of, &places[share * digits]);
      });
      std::uint32_t total = 0;
      for (std::size_t digit = 0; digit < digits; ++digit) {
        for (std::size_t i = digit; i < places.size(); i += digits) total += std::exchange(places[i], total);
      }
      shares.run([&, digit_of](std::size_t share, std::size_t first, std::size_t last) {
        scatter(first, last, digit_of, &places[share * digits], other);
      });
      std::swap(*this, other);
    }
  }

  void count_digits(std::size_t first, std::size_t last, auto digit_of, std::uint32_t* counts) const {
    for (const Key key : std::span(keys() + first, keys() + last)) ++counts[digit_of(key)];
  }

  void scatter(std::size_t first, std::size_t last, auto digit_of, std::uint32_t* places, SortedKeys& out) const {
    const Key* const from_keys = keys();
    const std::uint32_t* const from_rows = rows();
    Key* const to_keys = out.keys_.template as<Key>();
    auto* const to_rows = out.rows_.template as<std::uint32_t>();
    for (std::size_t i = first; i < last; ++i) {
      const std::uint32_t place = places[digit_of(from_keys[i])]++;
      to_keys[place] = from_keys[i];
      to_rows[place] = from_rows[i];
    }
  }

  std::size_t count_;
  Buffer keys_;
  Buffer rows_;
};

}  // namespace strop::sparse
