#include "strop/voxels.h"

#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/overlap.h"
#include "sparse/cell_numbers.h"

namespace strop::sparse {

struct Voxels::State {
  std::size_t axes = 0;
  std::size_t slots = 0;
  std::size_t outside = 0;
  std::size_t past_max_voxels = 0;
  std::vector<std::int32_t> coords;
  std::vector<std::int32_t> counts;
  std::vector<std::int32_t> voxel_of_point;
  std::vector<std::uint32_t> kept;    ///< the points that were kept, voxel after voxel
  std::vector<std::uint32_t> starts;  ///< of each voxel in `kept`

  std::span<const std::uint32_t> points_of(std::size_t voxel) const {
    return std::span(kept).subspan(starts[voxel], counts[voxel]);
  }
};

namespace {

constexpr int kMostPoints = std::numeric_limits<int>::max();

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
  }

 private:
  static constexpr Key kOutside = ~Key{0};
  static constexpr std::size_t kAhead = 16;

  // It divides, as spconv does: a product with the reciprocal would move some points that lie on a boundary.
  template <class Real>
  void find_cells(const PointRows<Real>& points, std::size_t first, std::size_t last, Key* keys) const {
    constexpr std::size_t kBlock = 512;
    const std::size_t channels = points.channels;
    const KeyLayout layout = layout_;
    for (std::size_t start = first; start < last; start += kBlock) {
      const std::size_t end = std::min(start + kBlock, last);
      std::fill(keys + start, keys + end, 0);
      for (std::size_t column = 0; column < state_.axes; ++column) {
        const Real* const positions = points.data + column;
        const Real lower = grid_.point_range()[column];
        const Real size = grid_.voxel_size()[column];
        const auto cells = static_cast<Real>(grid_.spatial_shape()[state_.axes - 1 - column]);
        for (std::size_t point = start; point < end; ++point) {
          const Real cell = (positions[point * channels] - lower) / size;
          const bool inside = cell >= 0 && cell < cells;
          keys[point] |= inside ? layout.place<Key>(field_of(column), static_cast<std::int32_t>(cell)) : kOutside;
        }
      }
    }
  }

  void assign_voxels(const Key* keys, std::size_t points) {
    constexpr std::size_t kPointsPerPoll = 1U << 20;
    const std::size_t most = std::min<std::size_t>(points, limits_.max_voxels.value_or(kMostPoints));
    CellNumbers<Key> numbers(most);
    state_.voxel_of_point.resize(points);
    std::int32_t* const voxel_of_point = state_.voxel_of_point.data();
    for (std::size_t first = 0; first < points; first += kPointsPerPoll) {
      if (poll_) poll_();
      for (std::size_t point = first; point < std::min(first + kPointsPerPoll, points); ++point) {
        numbers.prefetch(keys[point + kAhead]);
        voxel_of_point[point] = keys[point] == kOutside ? -1 : numbers.number(keys[point]);
      }
    }
    state_.outside = std::count(keys, keys + points, kOutside);
    state_.past_max_voxels = std::ranges::count(state_.voxel_of_point, -1) - state_.outside;
    write_coords(numbers.keys());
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

// A counting sort of the points by their voxel.
void list_points(Voxels::State& state, std::optional<int> max_points) {
  const std::vector<std::int32_t>& voxel_of_point = state.voxel_of_point;
  std::vector<std::int32_t>& counts = state.counts;
  counts.resize(state.coords.size() / state.axes);
  std::vector<std::int32_t> ranks(voxel_of_point.size());
  for (std::size_t point = 0; point < ranks.size(); ++point) {
    ranks[point] = voxel_of_point[point] < 0 ? kMostPoints : counts[voxel_of_point[point]]++;
  }
  const int slots = max_points ? *max_points : counts.empty() ? 0 : std::ranges::max(counts);
  state.slots = slots;
  state.starts.resize(counts.size());
  std::uint32_t total = 0;
  for (std::size_t voxel = 0; voxel < counts.size(); ++voxel) {
    counts[voxel] = std::min(counts[voxel], slots);
    state.starts[voxel] = std::exchange(total, total + counts[voxel]);
  }
  state.kept.resize(total);
  for (std::size_t point = 0; point < ranks.size(); ++point) {
    if (ranks[point] < slots) state.kept[state.starts[voxel_of_point[point]] + ranks[point]] = point;
  }
}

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
  list_points(*state, limits.max_points);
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

// Positions on a map are large beside their differences, so the sums are doubles.
void write_mean(const PointRows<float>& values, std::span<const std::uint32_t> points, float* out) {
  for (std::size_t channel = 0; channel < values.channels; ++channel) {
    double sum = 0;
    for (const std::uint32_t point : points) sum += values.data[point * values.channels + channel];
    out[channel] = static_cast<float>(sum / static_cast<double>(points.size()));
  }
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

std::size_t Voxels::points_past_max_points() const {
  return voxel_of_point().size() - points_outside() - points_past_max_voxels() - state_->kept.size();
}

std::vector<std::int32_t> Voxels::batch_coords(std::int32_t batch_index) const {
  const std::size_t axes = state_->axes;
  std::vector<std::int32_t> rows(size() * (axes + 1), batch_index);
  for (std::size_t voxel = 0; voxel < size(); ++voxel) {
    std::copy_n(&state_->coords[voxel * axes], axes, &rows[voxel * (axes + 1) + 1]);
  }
  return rows;
}

void Voxels::gather(const PointRows<float>& values, std::span<float> output, Fill fill) const {
  check_values(*state_, values, output, slots());
  const std::size_t channels = values.channels;
  const std::size_t width = slots() * channels;
  const std::shared_ptr<ThreadPool> threads = shared_pool();
  Shares(*threads, size()).run([&](std::size_t, std::size_t first, std::size_t last) {
    for (std::size_t voxel = first; voxel < last; ++voxel) {
      float* out = output.data() + voxel * width;
      float* const end = out + width;
      const std::span<const std::uint32_t> points = state_->points_of(voxel);
      for (const std::uint32_t point : points) out = std::copy_n(values.data + point * channels, channels, out);
      if (fill == Fill::kZero || out == end) {
        std::fill(out, end, 0.0F);
        continue;
      }
      write_mean(values, points, out);
      for (float* slot = out + channels; slot != end; slot += channels) std::copy_n(out, channels, slot);
    }
  });
}

void Voxels::mean(const PointRows<float>& values, std::span<float> output) const {
  check_values(*state_, values, output, 1);
  const std::shared_ptr<ThreadPool> threads = shared_pool();
  Shares(*threads, size()).run([&](std::size_t, std::size_t first, std::size_t last) {
    for (std::size_t voxel = first; voxel < last; ++voxel) {
      write_mean(values, state_->points_of(voxel), output.data() + voxel * values.channels);
    }
  });
}

}  // namespace strop::sparse
