#include "strop/voxels.h"

#include <limits>

#include "base/error.h"
#include "base/overlap.h"
#include "sparse/cell_numbers.h"

namespace strop::sparse {

struct Voxels::State {
  std::size_t axes = 0;
  std::size_t slots = 0;
  std::size_t outside = 0;
  std::size_t past_max_voxels = 0;
  std::size_t past_max_points = 0;
  std::vector<std::int32_t> coords;
  std::vector<std::int32_t> counts;
  std::vector<std::int32_t> voxel_of_point;
  std::vector<std::uint32_t> slot_of_point;  ///< at least `slots` for a point that was not kept
};

namespace {

constexpr int kMostPoints = std::numeric_limits<int>::max();
constexpr std::uint32_t kNoSlot = std::numeric_limits<std::uint32_t>::max();

// A point's first column is a key's last field.
int field_of(std::size_t column) { return kAxes - static_cast<int>(column); }

KeyLayout cell_layout(const VoxelGrid& grid) {
  Point largest{};
  std::ranges::transform(grid.spatial_shape(), largest.end() - grid.spatial_shape().size(),
                         [](int cells) { return cells - 1; });
  return KeyLayout(largest);
}

/// Only the numbering is serial, since it is what defines the order of the voxels.
template <class Key>
class Voxelizer {
 public:
  Voxelizer(Voxels::State& state, const VoxelGrid& grid, const VoxelLimits& limits, const Poll& poll)
      : state_(state), grid_(grid), layout_(cell_layout(grid)), limits_(limits), poll_(poll) {}

  template <class Real>
  void run(const PointRows<Real>& points) {
    const Buffer memory((points.rows + kAhead) * sizeof(Key));
    Key* const keys = memory.as<Key>();
    Shares(*pool_, points.rows).run([&](std::size_t, std::size_t first, std::size_t last) {
      find_cells(points, first, last, keys);
    });
    std::fill_n(keys + points.rows, kAhead, kOutside);
    assign_voxels(keys, points.rows);
    limit_counts();
  }

 private:
  static constexpr Key kOutside = Key{1} << (8 * sizeof(Key) - 1);  ///< and every key above it
  static constexpr std::size_t kAhead = 16;

  // It divides, as spconv does: a product with the reciprocal would move some points that lie on a boundary.
  template <class Real>
  void find_cells(const PointRows<Real>& points, std::size_t first, std::size_t last, Key* keys) const {
    constexpr std::size_t kBlock = 512;
    const KeyLayout layout = layout_;
    std::array<std::int32_t, kBlock> cells;
    for (std::size_t start = first; start < last; start += kBlock) {
      const std::size_t count = std::min(kBlock, last - start);
      Key* const out = keys + start;
      std::fill_n(out, count, 0);
      for (std::size_t column = 0; column < state_.axes; ++column) {
        const Real* const positions = points.data + start * points.channels + column;
        const auto lower = static_cast<Real>(grid_.point_range()[column]);
        const auto size = static_cast<Real>(grid_.voxel_size()[column]);
        const auto end = static_cast<Real>(grid_.spatial_shape()[state_.axes - 1 - column]);
        for (std::size_t i = 0; i < count; ++i) {
          const Real cell = (positions[i * points.channels] - lower) / size;
          cells[i] = static_cast<std::int32_t>(cell >= 0 && cell < end ? cell : -1);
        }
        // The ones of -1 reach the key's top bit.
        for (std::size_t i = 0; i < count; ++i) out[i] |= layout.place<Key>(field_of(column), cells[i]);
      }
    }
  }

  void assign_voxels(const Key* keys, std::size_t points) {
    constexpr std::size_t kPointsPerPoll = 1U << 20;
    const std::size_t most = std::min<std::size_t>(points, limits_.max_voxels.value_or(kMostPoints));
    CellNumbers<Key> numbers(most);
    state_.voxel_of_point.assign(points, -1);
    state_.slot_of_point.assign(points, kNoSlot);
    state_.counts.resize(most);
    std::int32_t* const voxel_of_point = state_.voxel_of_point.data();
    std::uint32_t* const slot_of_point = state_.slot_of_point.data();
    std::int32_t* const counts = state_.counts.data();
    for (std::size_t first = 0; first < points; first += kPointsPerPoll) {
      if (poll_) poll_();
      const std::size_t last = std::min(first + kPointsPerPoll, points);
      std::size_t outside = 0;
      for (std::size_t point = first; point < last; ++point) {
        numbers.prefetch(keys[point + kAhead]);
        if (keys[point] >= kOutside) {
          ++outside;
        } else if (const std::size_t voxel = numbers.number(keys[point]); voxel < most) {
          voxel_of_point[point] = static_cast<std::int32_t>(voxel);
          slot_of_point[point] = counts[voxel]++;
        } else {
          ++state_.past_max_voxels;
        }
      }
      state_.outside += outside;
    }
    state_.counts.resize(numbers.keys().size());
    write_coords(numbers.keys());
  }

  void limit_counts() {
    std::vector<std::int32_t>& counts = state_.counts;
    const int slots = limits_.max_points ? *limits_.max_points : counts.empty() ? 0 : std::ranges::max(counts);
    state_.slots = slots;
    for (std::int32_t& count : counts) {
      state_.past_max_points += std::max(count - slots, 0);
      count = std::min(count, slots);
    }
  }

  void write_coords(std::span<const Key> cells) {
    const std::size_t axes = state_.axes;
    state_.coords.resize(cells.size() * axes);
    Shares(*pool_, cells.size()).run([&](std::size_t, std::size_t first, std::size_t last) {
      const KeyLayout layout = layout_;
      std::int32_t* out = state_.coords.data() + first * axes;
      for (const Key cell : cells.subspan(first, last - first)) {
        for (std::size_t column = axes; column-- > 0;) *out++ = layout.read(field_of(column), cell);
      }
    });
  }

  Voxels::State& state_;
  const VoxelGrid& grid_;
  KeyLayout layout_;
  const VoxelLimits& limits_;
  const Poll& poll_;
  std::shared_ptr<ThreadPool> pool_ = shared_pool();
};

template <class Real>
std::shared_ptr<const Voxels::State> voxelize(const PointRows<Real>& points, const VoxelGrid& grid,
                                              const VoxelLimits& limits, const Poll& poll) {
  const auto state = std::make_shared<Voxels::State>();
  state->axes = grid.spatial_shape().size();
  if (points.channels < state->axes) {
    fail("points has shape [{}, {}], but each row must start with {} coordinates", points.rows, points.channels,
         state->axes);
  }
  if (points.rows > kMostPoints)
    fail("there are {} points, but at most {} fit. Split the cloud", points.rows, kMostPoints);
  if (limits.max_voxels.value_or(1) < 1) fail("max_voxels must be at least 1, found {}", *limits.max_voxels);
  if (limits.max_points.value_or(1) < 1) fail("max_points must be at least 1, found {}", *limits.max_points);
  // The top bit tells a cell's key from kOutside.
  if (cell_layout(grid).bits() < 64) {
    Voxelizer<std::uint64_t>(*state, grid, limits, poll).run(points);
  } else {
    Voxelizer<WideKey>(*state, grid, limits, poll).run(points);
  }
  return state;
}

void check_values(const Voxels::State& state, const PointRows<float>& values, std::span<float> output,
                  std::size_t slots) {
  if (values.rows != state.voxel_of_point.size() || values.channels < 1) {
    fail("values has shape [{}, {}], but needs a row for each of the {} points, and at least one channel", values.rows,
         values.channels, state.voxel_of_point.size());
  }
  if (checked_multiply(state.counts.size() * slots, values.channels) != output.size()) {
    fail("the output has {} values, but the result has {} x {} x {}", output.size(), state.counts.size(), slots,
         values.channels);
  }
  if (overlap(extent_at(values.data, values.rows * values.channels * sizeof(float)),
              extent_at(output.data(), output.size_bytes()))) {
    fail("the output overlaps the values. Give it memory of its own");
  }
}

// A loop, since memmove takes longer to call than a few channels take to copy.
void copy_channels(const float* from, std::size_t channels, float* to) {
  for (std::size_t channel = 0; channel < channels; ++channel) to[channel] = from[channel];
}

}  // namespace

Voxels::Voxels(const PointRows<float>& points, const VoxelGrid& grid, const VoxelLimits& limits, const Poll& poll)
    : state_(voxelize(points, grid, limits, poll)) {}
Voxels::Voxels(const PointRows<double>& points, const VoxelGrid& grid, const VoxelLimits& limits, const Poll& poll)
    : state_(voxelize(points, grid, limits, poll)) {}

std::size_t Voxels::size() const { return state_->counts.size(); }
std::span<const std::int32_t> Voxels::coords() const { return state_->coords; }
std::span<const std::int32_t> Voxels::counts() const { return state_->counts; }
std::span<const std::int32_t> Voxels::voxel_of_point() const { return state_->voxel_of_point; }
std::size_t Voxels::slots() const { return state_->slots; }
std::size_t Voxels::points_outside() const { return state_->outside; }
std::size_t Voxels::points_past_max_voxels() const { return state_->past_max_voxels; }
std::size_t Voxels::points_past_max_points() const { return state_->past_max_points; }

std::vector<std::int32_t> Voxels::batch_coords(std::int32_t batch_index) const {
  const std::size_t axes = state_->axes;
  std::vector<std::int32_t> rows(size() * (axes + 1), batch_index);
  for (std::size_t voxel = 0; voxel < size(); ++voxel) {
    std::copy_n(&state_->coords[voxel * axes], axes, &rows[voxel * (axes + 1) + 1]);
  }
  return rows;
}

void Voxels::gather(const PointRows<float>& values, std::span<float> output, Fill fill) const {
  const State& state = *state_;
  check_values(state, values, output, state.slots);
  const std::size_t channels = values.channels;
  const auto slot_at = [&](std::size_t voxel, std::size_t slot) {
    return &output[(voxel * state.slots + slot) * channels];
  };
  const std::shared_ptr<ThreadPool> threads = shared_pool();
  if (fill == Fill::kZero) {
    Shares(*threads, output.size()).run([&](std::size_t, std::size_t first, std::size_t last) {
      std::fill(output.begin() + first, output.begin() + last, 0.0F);
    });
  } else {
    std::vector<float> means(size() * channels);
    mean(values, means);
    Shares(*threads, size()).run([&](std::size_t, std::size_t first, std::size_t last) {
      for (std::size_t voxel = first; voxel < last; ++voxel) {
        for (std::size_t slot = state.counts[voxel]; slot < state.slots; ++slot) {
          copy_channels(&means[voxel * channels], channels, slot_at(voxel, slot));
        }
      }
    });
  }
  Shares(*threads, values.rows).run([&](std::size_t, std::size_t first, std::size_t last) {
    for (std::size_t point = first; point < last; ++point) {
      const std::size_t slot = state.slot_of_point[point];
      if (slot >= state.slots) continue;
      copy_channels(values.data + point * channels, channels, slot_at(state.voxel_of_point[point], slot));
    }
  });
}

// A thread takes a range of voxels, so each sum follows the points' order. Positions on a map are large beside their
// differences, so the sums are doubles.
void Voxels::mean(const PointRows<float>& values, std::span<float> output) const {
  const State& state = *state_;
  check_values(state, values, output, 1);
  const std::size_t channels = values.channels;
  const std::shared_ptr<ThreadPool> threads = shared_pool();
  Shares(*threads, size()).run([&](std::size_t, std::size_t first, std::size_t last) {
    std::vector<double> sums((last - first) * channels);
    for (std::size_t point = 0; point < values.rows; ++point) {
      const auto voxel = static_cast<std::size_t>(state.voxel_of_point[point]);
      if (voxel < first || voxel >= last || state.slot_of_point[point] >= state.slots) continue;
      for (std::size_t i = 0; i < channels; ++i)
        sums[(voxel - first) * channels + i] += values.data[point * channels + i];
    }
    for (std::size_t voxel = first; voxel < last; ++voxel) {
      for (std::size_t i = 0; i < channels; ++i) {
        output[voxel * channels + i] = static_cast<float>(sums[(voxel - first) * channels + i] / state.counts[voxel]);
      }
    }
  });
}

}  // namespace strop::sparse
