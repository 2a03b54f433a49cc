#pragma once

#include <algorithm>

#include "sparse/map.h"

namespace strop::sparse {

/// Reads a map by tiles of its outputs. A tile is a range of places in the outputs' sorted order.
class PairWalk {
 public:
  // The side that a strided map made is sorted, and has no `order`.
  PairWalk(const Neighbors::State& map, bool inverse)
      : map_(map),
        inverse_(inverse),
        input_order_(map.strided && inverse ? nullptr : map.order.as<std::uint32_t>()),
        output_order_(map.strided && !inverse ? nullptr : map.order.as<std::uint32_t>()) {}
  explicit PairWalk(const Neighbors& neighbors) : PairWalk(*neighbors.state_, neighbors.inverse_) {}

  std::uint32_t output_row(std::size_t place) const { return row_of(output_order_, place); }

  /// Calls `begin_tap(tap)` and then `visit(input row, output place)` for each of its pairs, in an order that the
  /// tiling does not change. A submanifold map starts with its centre tap.
  template <class BeginTap, class Visit>
  void for_each(std::size_t first, std::size_t last, const BeginTap& begin_tap, const Visit& visit) const {
    const auto visit_tap = [&](const LinkRuns& runs, int output, std::size_t tap) {
      begin_tap(tap);
      const auto before = [&](const Link& link) { return link[output] < first; };
      auto run = std::ranges::partition_point(runs, [&](std::span<const Link> links) { return before(links.back()); });
      for (; run != runs.end() && run->front()[output] < last; ++run) {
        for (auto link = std::ranges::partition_point(*run, before); link != run->end(); ++link) {
          if ((*link)[output] >= last) break;
          visit(row_of(input_order_, (*link)[1 - output]), (*link)[output]);
        }
      }
    };
    const std::size_t stored = map_.taps.size();
    if (map_.strided) {
      for (std::size_t tap = 0; tap < stored; ++tap) visit_tap(map_.taps[tap], inverse_ ? kFrom : kTo, tap);
      return;
    }
    begin_tap(stored);
    for (std::size_t place = first; place < last; ++place) visit(input_order_[place], place);
    for (std::size_t i = 0; i < stored; ++i) visit_tap(map_.taps[i], kTo, stored - 1 - i);
    for (std::size_t i = 0; i < stored; ++i) visit_tap(map_.taps[i], kFrom, stored + 1 + i);
  }

 private:
  static std::uint32_t row_of(const std::uint32_t* order, std::size_t place) {
    return order != nullptr ? order[place] : static_cast<std::uint32_t>(place);
  }

  const Neighbors::State& map_;
  bool inverse_;
  const std::uint32_t* input_order_;
  const std::uint32_t* output_order_;
};

}  // namespace strop::sparse
