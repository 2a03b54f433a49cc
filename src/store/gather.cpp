#include <algorithm>
#include <optional>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "store/codec.h"
#include "store/reader_state.h"

namespace strop::store {
namespace {

// A run is widened from a copy that stays in the second-level cache.
constexpr std::size_t kRunBytes = 128U << 10;
// The reads of a slice are in flight together, and Ctrl-C is answered between slices.
constexpr std::size_t kSliceRuns = 8192;
constexpr std::size_t kSliceBytes = 64U << 20;

/// Rows that touch both in a shard and in the output.
struct RowRun {
  std::uint64_t row;
  std::size_t count;
  std::size_t slot;
};

class Gatherer {
 public:
  Gatherer(const Reader::State& store, std::size_t column, bool widen, std::byte* out)
      : store_(store),
        column_(column),
        shard_rows_(store.manifest.layout.shard_rows),
        stored_bytes_(store.format.columns()[column].row_bytes),
        width_(widen ? store.manifest.layout.taps[column].width : 0),
        run_rows_(std::max<std::size_t>(kRunBytes / stored_bytes_, 1)),
        out_(out) {}

  /// Reads rows from `first` on, and returns where it stopped.
  std::size_t read_slice(std::span<const std::int64_t> rows, std::size_t first) {
    const std::size_t end = plan(rows, first);
    // Whatever is cached is copied at once. The rest is all requested before any of it is waited for.
    const std::size_t cost = (end - first) * stored_bytes_ + runs_.size() * kPage;
    in_pieces(cost, [&](std::span<RowRun> piece) { read_runs(piece, false); });
    std::erase_if(runs_, [](const RowRun& run) { return run.count == 0; });
    if (!runs_.empty()) in_pieces(cost, [&](std::span<RowRun> piece) { read_runs(piece, true); });
    return end;
  }

 private:
  std::size_t plan(std::span<const std::int64_t> rows, std::size_t first) {
    runs_.clear();
    const std::size_t limit = std::min(rows.size(), first + ceil_div(kSliceBytes, stored_bytes_));
    std::size_t slot = first;
    for (; slot < limit && runs_.size() < kSliceRuns; ++slot) {
      const std::int64_t given = rows[slot];
      const auto row = static_cast<std::uint64_t>(given);
      if (row >= store_.manifest.rows) {
        fail("{}: row {} is out of range: the store has {} rows", store_.folder.string(), given, store_.manifest.rows);
      }
      const bool follows = !runs_.empty() && runs_.back().row + runs_.back().count == row;
      if (follows && runs_.back().count < run_rows_ && row % shard_rows_ != 0) {
        ++runs_.back().count;
      } else {
        runs_.push_back({row, 1, slot});
      }
    }
    std::sort(runs_.begin(), runs_.end(), [](const RowRun& a, const RowRun& b) { return a.row < b.row; });
    return slot;
  }

  template <class Body>
  void in_pieces(std::size_t cost, const Body& body) {
    constexpr std::size_t kPieceCost = 512U << 10;
    if (cost <= kPieceCost) return body(runs_);
    const std::shared_ptr<ThreadPool> pool = shared_pool();
    const std::size_t pieces = std::min<std::size_t>({runs_.size(), cost / kPieceCost, 8U * pool->size()});
    pool->for_each(pieces, [&](std::size_t piece, int) {
      const std::size_t begin = runs_.size() * piece / pieces;
      body(std::span(runs_).subspan(begin, runs_.size() * (piece + 1) / pieces - begin));
    });
  }

  // Empties each run that it has read.
  void read_runs(std::span<RowRun> runs, bool wait) const {
    const Codec& widening = codec(store_.manifest.layout.dtype);
    Buffer copy;
    std::optional<InputFile> file;
    std::size_t open_shard = 0;
    for (RowRun& run : runs) {
      const std::size_t shard = run.row / shard_rows_;
      if (!file || shard != open_shard) {
        file.emplace(store_.folder / shard_name(shard));
        file->disable_read_ahead();
        store_.check_shard(shard, *file);
        open_shard = shard;
      }
      const std::uint64_t offset = store_.offsets(shard)[column_] + run.row % shard_rows_ * stored_bytes_;
      if (width_ != 0) copy.reserve(run_rows_ * stored_bytes_);
      const std::span target(width_ != 0 ? copy.data() : out_ + run.slot * stored_bytes_, run.count * stored_bytes_);
      if (wait) {
        file->read(offset, target);
      } else if (!file->read_or_request(offset, target)) {
        continue;
      }
      for (std::size_t i = 0; width_ != 0 && i < run.count; ++i) {
        widening.decode(copy.data() + i * stored_bytes_, width_,
                        reinterpret_cast<float*>(out_) + (run.slot + i) * width_);
      }
      run.count = 0;
    }
  }

  const Reader::State& store_;
  std::size_t column_;
  std::size_t shard_rows_;
  std::size_t stored_bytes_;
  std::size_t width_;  // 0 unless rows are widened
  std::size_t run_rows_;
  std::byte* out_;
  std::vector<RowRun> runs_;
};

}  // namespace

void Reader::State::gather(std::size_t column, std::span<const std::int64_t> rows, bool widen, std::byte* out,
                           const Poll& poll) const {
  Gatherer gatherer(*this, column, widen, out);
  for (std::size_t done = 0; done < rows.size();) {
    if (poll) poll();
    done = gatherer.read_slice(rows, done);
  }
}

}  // namespace strop::store
