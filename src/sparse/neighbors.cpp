#include <limits>

#include "base/error.h"
#include "sparse/strided_links.h"
#include "sparse/submanifold_links.h"

namespace strop::sparse {
namespace {

using State = Neighbors::State;

// Room for the largest coordinate that a search or an output can hold, so that no field spills into the next.
KeyLayout layout_for(Point largest, const Grid& grid, MapKind kind) {
  for (int axis = 0; axis < kAxes; ++axis) {
    const Axis& along = grid.axes[axis];
    std::uint32_t& field = largest[axis + 1];
    if (kind == MapKind::kSubmanifold) field += along.kernel / 2 * along.dilation;
    if (kind == MapKind::kStrided) field += along.padding;
    if (kind == MapKind::kTransposed) {
      const std::int64_t reached = std::int64_t{field} * along.stride + (along.kernel - 1) * along.dilation;
      field = static_cast<std::uint32_t>(
          std::max<std::int64_t>(field, std::min<std::int64_t>(reached, along.strided_size)));
    }
  }
  return KeyLayout(largest);
}

template <class Key>
class MapBuilder {
 public:
  MapBuilder(State& map, const Grid& grid, const KeyLayout& layout, ThreadPool& pool, const Poll& poll)
      : map_(map), grid_(grid), layout_(layout), pool_(pool), poll_(poll) {}

  void build(std::span<const std::int32_t> coords, bool allow_duplicates) {
    SortedKeys<Key> sorted(coords, grid_.dimensions, layout_, pool_);
    map_.inputs = map_.outputs = sorted.size();
    count_duplicates(sorted, coords, allow_duplicates);
    if (map_.strided) {
      const std::vector<Key> outputs = strided_outputs(sorted, grid_, layout_, pool_, poll_);
      describe_outputs(outputs);
      link(StridedLinker<Key>(sorted.keys(), outputs, grid_, layout_), grid_.taps());
    } else {
      link(SubmanifoldLinker<Key>(sorted, grid_, layout_, map_.duplicates > 0), grid_.taps() / 2);
    }
    map_.order = sorted.take_rows();
  }

 private:
  void count_duplicates(const SortedKeys<Key>& sorted, std::span<const std::int32_t> coords, bool allowed) {
    const Key* const end = sorted.keys() + sorted.size();
    for (const Key* key = sorted.keys(); (key = std::adjacent_find(key, end)) != end; ++key) {
      ++map_.duplicates;
      if (allowed) continue;
      const std::uint32_t* rows = sorted.rows() + (key - sorted.keys());
      fail("coords rows {} and {} are both {}. Merge duplicate voxels first", rows[0], rows[1],
           bracketed(coords.subspan(std::size_t{rows[0]} * grid_.columns(), grid_.columns())));
    }
  }

  void describe_outputs(const std::vector<Key>& outputs) {
    map_.outputs = outputs.size() - kSentinels;
    if (map_.outputs > std::numeric_limits<int>::max()) {
      fail("the strided map would have {} outputs, which outgrows int32. Split the batch", map_.outputs);
    }
    const int skipped = grid_.first_axis();
    for (int axis = skipped; axis < kAxes; ++axis) map_.strided_shape.push_back(grid_.axes[axis].strided_size);
    map_.strided_coords.resize(map_.outputs * grid_.columns());
    Shares(pool_, map_.outputs).run([&](std::size_t, std::size_t first, std::size_t last) {
      std::int32_t* out = map_.strided_coords.data() + first * grid_.columns();
      for (std::size_t row = first; row < last; ++row) {
        *out++ = layout_.read(0, outputs[row]);
        for (int field = skipped + 1; field <= kAxes; ++field) *out++ = layout_.read(field, outputs[row]);
      }
    });
  }

  template <class Linker>
  void link(const Linker& linker, std::size_t taps) {
    constexpr std::size_t kLargestChunk = 2048;
    constexpr std::size_t kSmallestChunk = 256;
    constexpr std::size_t kLookupsPerWave = 1U << 23;
    struct alignas(kCacheLine) Worker {
      Linker linker;
    };
    std::vector<Worker> workers(pool_.size(), {linker});
    const std::size_t rows = std::clamp(ceil_div(map_.inputs, 2 * workers.size()), kSmallestChunk, kLargestChunk);
    map_.chunks.resize(ceil_div(map_.inputs, rows));
    run_in_waves(pool_, map_.chunks.size(), kLookupsPerWave / rows / (taps + 1), poll_, [&](std::size_t i, int thread) {
      map_.chunks[i] = workers[thread].linker.link(i * rows, std::min((i + 1) * rows, map_.inputs));
    });

    map_.taps.resize(taps);
    for (LinkRuns& runs : map_.taps) runs.reserve(map_.chunks.size());
    for (const LinkChunk& chunk : map_.chunks) {
      map_.links += chunk.links.size();
      for (std::uint32_t tap = 0, start = 0; tap < chunk.ends.size(); start = chunk.ends[tap++]) {
        if (chunk.ends[tap] > start) map_.taps[tap].emplace_back(&chunk.links[start], chunk.ends[tap] - start);
      }
    }
  }

  State& map_;
  const Grid& grid_;
  const KeyLayout& layout_;
  ThreadPool& pool_;
  const Poll& poll_;
};

std::shared_ptr<const State> build_map(std::span<const std::int32_t> coords, const Geometry& geometry, MapKind kind,
                                       const Poll& poll) {
  const Grid grid(geometry, kind);
  const std::shared_ptr<ThreadPool> pool = shared_pool();
  const KeyLayout layout = layout_for(check_coords(coords, grid, *pool), grid, kind);
  const auto map = std::make_shared<State>();
  map->kernel_size = geometry.kernel_size;
  map->strided = kind != MapKind::kSubmanifold;
  // The top bit is left to the sentinels.
  if (layout.bits() < 64) {
    MapBuilder<std::uint64_t>(*map, grid, layout, *pool, poll).build(coords, geometry.allow_duplicates);
  } else if (layout.bits() < 128) {
    MapBuilder<WideKey>(*map, grid, layout, *pool, poll).build(coords, geometry.allow_duplicates);
  } else {
    fail(
        "the largest values in the columns of coords take {} bits together, and at most 127 fit. Shift the "
        "coordinates towards zero",
        layout.bits());
  }
  return map;
}

}  // namespace

Neighbors Neighbors::submanifold(std::span<const std::int32_t> coords, const Geometry& geometry, const Poll& poll) {
  return {build_map(coords, geometry, MapKind::kSubmanifold, poll), false};
}

Neighbors Neighbors::strided(std::span<const std::int32_t> coords, const Geometry& geometry, const Poll& poll) {
  return {build_map(coords, geometry, MapKind::kStrided, poll), false};
}

Neighbors Neighbors::transposed(std::span<const std::int32_t> coords, const Geometry& geometry, const Poll& poll) {
  return {build_map(coords, geometry, MapKind::kTransposed, poll), false};
}

Neighbors Neighbors::merging(std::span<const std::int32_t> coords, const std::vector<int>& spatial_shape,
                             std::optional<int> batch_size, const Poll& poll) {
  if (spatial_shape.empty() || spatial_shape.size() > kAxes) {
    fail("spatial_shape is {}, but a grid has 1 to {} axes", bracketed(spatial_shape), kAxes);
  }
  const Geometry one_tap{.kernel_size = std::vector<int>(spatial_shape.size(), 1),
                         .spatial_shape = spatial_shape,
                         .batch_size = batch_size,
                         .allow_duplicates = true};
  return strided(coords, one_tap, poll);
}

Neighbors Neighbors::inverse() const {
  if (!state_->strided) fail("a submanifold map has no inverse. Invert the map of a strided convolution");
  return {state_, !inverse_};
}

std::size_t Neighbors::input_rows() const { return inverse_ ? state_->outputs : state_->inputs; }
std::size_t Neighbors::output_rows() const { return inverse_ ? state_->inputs : state_->outputs; }
std::size_t Neighbors::pairs() const { return state_->strided ? state_->links : 2 * state_->links + state_->inputs; }
std::size_t Neighbors::duplicates() const { return state_->duplicates; }
std::span<const std::int32_t> Neighbors::strided_coords() const { return state_->strided_coords; }
const std::vector<int>& Neighbors::strided_shape() const { return state_->strided_shape; }

std::size_t Neighbors::bytes() const {
  const std::size_t runs = state_->chunks.size() * state_->taps.size();
  return state_->order.size() + state_->links * sizeof(Link) + strided_coords().size_bytes() +
         runs * (sizeof(LinkRuns::value_type) + sizeof(std::uint32_t));
}

}  // namespace strop::sparse
