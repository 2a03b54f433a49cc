#pragma once

#include "sparse/keys.h"
#include "sparse/map.h"

namespace strop::sparse {

/// Adds the sorted, distinct keys of `more` to those of `all`. Only the part where they overlap is merged.
template <class Key>
void unite(std::vector<Key>& all, const std::vector<Key>& more) {
  if (more.empty()) return;
  const auto untouched = std::ranges::lower_bound(all, more.front()) - all.begin();
  const auto middle = all.insert(all.end(), more.begin(), more.end());
  std::inplace_merge(all.begin() + untouched, middle, all.end());
  all.erase(std::unique(all.begin() + untouched, all.end()), all.end());
}

/// The keys of every output that an input reaches, sorted, then the sentinels. A kernel is a box, so it can be applied
/// one axis at a time, which takes 9 passes where 27 taps would take 27.
template <class Key>
std::vector<Key> strided_outputs(const SortedKeys<Key>& inputs, const Grid& grid, const KeyLayout& layout,
                                 ThreadPool& pool, const Poll& poll) {
  constexpr std::size_t kPart = 16384;
  std::vector<std::vector<Key>> parts(ceil_div(inputs.size(), kPart));
  run_in_waves(pool, parts.size(), 32, poll, [&](std::size_t part, int /*thread*/) {
    std::vector<Key> keys(inputs.keys() + part * kPart, inputs.keys() + std::min((part + 1) * kPart, inputs.size()));
    std::vector<Key> moved;
    for (int field = kAxes; field > grid.first_axis(); --field) {
      const Axis& axis = grid.axes[field - 1];
      std::vector<Key> reached;
      for (int tap = 0; tap < axis.kernel; ++tap) {
        moved.clear();
        for (const Key key : keys) {
          const std::int64_t input = layout.read(field, key);
          const std::int64_t output = axis.output_of(input, tap);
          if (output >= 0) moved.push_back(key + layout.place<Key>(field, output - input));
        }
        unite(reached, moved);
      }
      keys = std::move(reached);
    }
    parts[part] = std::move(keys);
  });
  std::vector<Key> outputs;
  std::size_t most = kSentinels;
  for (const auto& part : parts) most += part.size();
  outputs.reserve(most);
  for (auto& part : parts) unite(outputs, std::exchange(part, {}));
  outputs.insert(outputs.end(), kSentinels, ~Key{0});
  return outputs;
}

/// Links each input to the outputs that it reaches. Every tap has its own cursor into the outputs.
template <class Key>
class StridedLinker {
 public:
  StridedLinker(const Key* inputs, std::span<const Key> outputs, const Grid& grid, const KeyLayout& layout)
      : inputs_(inputs), outputs_(outputs), grid_(grid), layout_(layout), links_(grid.taps()) {
    for (int axis = 0; axis < grid.first_axis(); ++axis) steps_[axis].push_back({});
  }

  LinkChunk link(std::size_t first, std::size_t last) {
    std::size_t found = 0;
    for (std::size_t from = first; from < last; ++from) {
      find_steps(inputs_[from]);
      for (const Step& t : steps_[0]) {
        for (const Step& z : steps_[1]) {
          for (const Step& y : steps_[2]) {
            const int tap = t.tap + z.tap + y.tap;
            const Key key = inputs_[from] + t.shift + z.shift + y.shift;
            for (const Step& x : steps_[3]) add(links_[tap + x.tap], from, key + x.shift);
            found += steps_[3].size();
          }
        }
      }
    }
    LinkChunk chunk;
    chunk.links.reserve(found);
    for (std::vector<Link>& links : links_) {
      chunk.links.insert(chunk.links.end(), links.begin(), links.end());
      chunk.ends.push_back(static_cast<std::uint32_t>(chunk.links.size()));
      links.clear();
    }
    return chunk;
  }

 private:
  /// One axis's part of a tap's number, and of the way from the input's key to the output's.
  struct Step {
    int tap;
    Key shift;
  };

  void find_steps(Key key) {
    for (int axis = kAxes - 1, weight = 1; axis >= grid_.first_axis(); weight *= grid_.axes[axis--].kernel) {
      const std::int64_t input = layout_.read(axis + 1, key);
      steps_[axis].clear();
      for (int tap = 0; tap < grid_.axes[axis].kernel; ++tap) {
        const std::int64_t output = grid_.axes[axis].output_of(input, tap);
        if (output >= 0) steps_[axis].push_back({tap * weight, layout_.place<Key>(axis + 1, output - input)});
      }
    }
  }

  void add(std::vector<Link>& links, std::size_t from, Key wanted) const {
    const std::size_t to = links.empty() ? std::ranges::lower_bound(outputs_, wanted) - outputs_.begin()
                                         : seek(outputs_.data(), links.back()[kTo], wanted);
    links.push_back({static_cast<std::uint32_t>(from), static_cast<std::uint32_t>(to)});
  }

  const Key* inputs_;
  std::span<const Key> outputs_;
  const Grid& grid_;
  const KeyLayout& layout_;
  std::array<std::vector<Step>, kAxes> steps_;
  std::vector<std::vector<Link>> links_;
};

}  // namespace strop::sparse
