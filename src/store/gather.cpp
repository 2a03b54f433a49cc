#include <algorithm>
#include <bit>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/platform.h"
#include "base/thread_pool.h"
#include "store/codec.h"
#include "store/reader_state.h"
#include "store/row_checker.h"

namespace strop::store {
namespace {

// A run is widened from a copy that stays in the second-level cache.
constexpr std::size_t kRunBytes = 128U << 10;
// The reads of a slice are in flight together, and Ctrl-C is answered between slices.
constexpr std::size_t kSliceRuns = 8192;
constexpr std::size_t kSliceBytes = 64U << 20;
// A larger output would not stay in the caches anyway.
constexpr std::size_t kStreamedBytes = 16U << 20;
// A run of so many rows is worth a read of its own checksums.
constexpr std::size_t kLongRun = 16;

/// Rows that touch both in a shard and in the output.
struct RowRun {
  std::uint64_t row;
  std::size_t count;
  std::size_t slot;
};

// Shuffled rows are spread evenly, so dealing them into buckets leaves little to compare.
void sort_by_row(std::vector<RowRun>& runs, std::uint64_t rows) {
  const int shift = std::bit_width(rows / runs.size());
  std::vector<std::uint32_t> ends((rows >> shift) + 2);
  for (const RowRun& run : runs) ++ends[(run.row >> shift) + 1];
  std::partial_sum(ends.begin(), ends.end(), ends.begin());
  std::vector<RowRun> sorted(runs.size());
  for (const RowRun& run : runs) sorted[ends[run.row >> shift]++] = run;
  std::uint32_t start = 0;
  for (const std::uint32_t end : ends) {
    if (end - start > 1) std::ranges::sort(sorted.begin() + start, sorted.begin() + end, {}, &RowRun::row);
    start = end;
  }
  runs = std::move(sorted);
}

bool looks_shuffled(std::span<const std::int64_t> rows) {
  constexpr std::size_t kEnough = 16;
  if (rows.size() < kEnough) return false;
  std::size_t in_order = 0;
  for (std::size_t i = 1; i < kEnough; ++i) {
    in_order += static_cast<std::uint64_t>(rows[i]) - static_cast<std::uint64_t>(rows[i - 1]) == 1 ? 1 : 0;
  }
  return in_order < kEnough / 2;
}

class Gatherer {
 public:
  Gatherer(const Reader::State& store, std::size_t column, std::span<const std::int64_t> rows, bool widen,
           std::byte* out)
      : store_(store),
        column_(column),
        shard_rows_(store.manifest.layout.shard_rows),
        stored_bytes_(store.format.columns()[column].row_bytes),
        width_(widen ? store.manifest.layout.taps[column].width : 0),
        run_rows_(std::max<std::size_t>(kRunBytes / stored_bytes_, 1)),
        runs_ahead_(std::clamp<std::size_t>(1024 / stored_bytes_, 1, 8)),
        out_bytes_(widen ? width_ * sizeof(float) : stored_bytes_),
        streaming_(out_bytes_ >= 512 && rows.size() * out_bytes_ >= kStreamedBytes),
        use_maps_(store.maps.worthwhile(column, rows.size(), looks_shuffled(rows))),
        codec_(codec(store.manifest.layout.dtype)),
        out_(out) {}

  /// Reads rows from `first` on, and returns where it stopped.
  std::size_t read_slice(std::span<const std::int64_t> rows, std::size_t first) {
    const std::size_t end = plan(rows, first);
    // Whatever is cached is copied at once. The rest is all requested before any of it is waited for.
    const std::size_t cost = (end - first) * stored_bytes_ + runs_.size() * kPage;
    in_pieces(cost, [&](std::span<RowRun> piece) { read_runs(piece, false); });
    const std::size_t cached = std::erase_if(runs_, [](const RowRun& run) { return run.count == 0; });
    if (runs_.size() > cached / 16) store_.maps.note_cold();
    if (!runs_.empty()) in_pieces(cost, [&](std::span<RowRun> piece) { read_runs(piece, true); });
    return end;
  }

 private:
  struct Scratch {
    Buffer stored;
    Buffer widened;
  };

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
    sort_by_row(runs_, store_.manifest.rows);
    return slot;
  }

  template <class Body>
  void in_pieces(std::size_t cost, const Body& body) {
    constexpr std::size_t kPieceCost = 512U << 10;
    if (cost <= kPieceCost) return body(runs_);
    const std::shared_ptr<ThreadPool> pool = shared_pool();
    // Each piece opens its shards anew, so the first are large. The last are small, so that the threads end together.
    const std::size_t smallest = ceil_div(runs_.size() * kPieceCost, cost);
    std::vector<std::span<RowRun>> pieces;
    for (std::span<RowRun> rest = runs_; !rest.empty(); rest = rest.subspan(pieces.back().size())) {
      const std::size_t share = rest.size() / (2 * static_cast<std::size_t>(pool->size()));
      pieces.push_back(rest.first(std::min(rest.size(), std::max(share, smallest))));
    }
    pool->for_each(pieces.size(), [&](std::size_t piece, int) { body(pieces[piece]); });
  }

  // Empties each run that it has read.
  void read_runs(std::span<RowRun> runs, bool wait) const {
    Scratch scratch;
    while (!runs.empty()) {
      const std::size_t shard = runs.front().row / shard_rows_;
      const std::uint64_t end = (shard + 1) * shard_rows_;
      const std::size_t count =
          std::partition_point(runs.begin(), runs.end(), [&](const RowRun& run) { return run.row < end; }) -
          runs.begin();
      read_shard(shard, runs.first(count), wait, scratch);
      runs = runs.subspan(count);
    }
    finish_streaming();
  }

  void read_shard(std::size_t shard, std::span<RowRun> runs, bool wait, Scratch& scratch) const {
    const File file = store_.open(shard);
    platform::expect_random_reads(file.descriptor());
    store_.check_shard(shard, file);
    const std::optional<FileStamp> stamp = store_.trusted_stamp(shard, file);
    RowChecker checker(store_, file, shard, column_, hash_);
    const bool scattered = runs.front().count < std::min(run_rows_, kLongRun) || run_rows_ == 1;
    const bool checkable = !scattered || checker.fetch_all(wait);
    const std::vector<std::uint64_t>& offsets = store_.offsets(shard);
    const std::uint64_t first_row = shard * shard_rows_;
    const bool maps = use_maps_ && !wait && seem_cached(file, offsets[column_], runs);
    const MappedFile* map = maps ? store_.maps.map(shard, file, offsets.back()) : nullptr;
    for (std::size_t i = 0; i < runs.size(); ++i) {
      const RowRun run{runs[i].row - first_row, runs[i].count, runs[i].slot};
      const std::uint64_t offset = offsets[column_] + run.row * stored_bytes_;
      if (i + runs_ahead_ < runs.size()) {
        const RowRun& later = runs[i + runs_ahead_];
        checker.prefetch(later.row - first_row);
        if (!streaming_) prefetch_slot(later.slot);
        if (map != nullptr) prefetch_row(map->bytes().data() + offset + (later.row - runs[i].row) * stored_bytes_);
      }
      if (!checkable || !checker.fetch(run.row, run.count, wait)) {
        platform::request_pages(file.descriptor(), offset, run.count * stored_bytes_);
        continue;
      }
      if (map != nullptr) {
        const std::byte* stored = map->bytes().data() + offset;
        const std::byte* upcoming =
            i + 1 < runs.size() ? stored + (runs[i + 1].row - runs[i].row) * stored_bytes_ : nullptr;
        deliver(stored, run, upcoming, checker, scratch);
      } else if (!read_run(file, offset, run, wait, checker, scratch)) {
        continue;
      }
      runs[i].count = 0;
    }
    if (map != nullptr) map->require_unchanged(file);
    if (stamp) file.require_stamp(*stamp);
  }

  // A map would wait for each missing page in turn, and cannot tell which are missing. So a few runs are tried first.
  bool seem_cached(const File& file, std::uint64_t column_offset, std::span<const RowRun> runs) const {
    constexpr std::size_t kProbes = 2;
    const auto is_cached = [&](const RowRun& run) {
      std::byte probe{};
      return platform::read_if_cached(file.descriptor(), column_offset + run.row % shard_rows_ * stored_bytes_,
                                      {&probe, 1});
    };
    return runs.size() > kProbes && std::ranges::all_of(runs.first(kProbes), is_cached);
  }

  // The hardware's prefetch starts afresh in each page.
  void prefetch_row(const std::byte* row) const {
    for (std::size_t page = 0; page < std::min(stored_bytes_, 4 * kPage); page += kPage) {
      const std::size_t end = std::min(stored_bytes_, page + 4 * kCacheLine);
      for (std::size_t line = page; line < end; line += kCacheLine) __builtin_prefetch(row + line);
    }
  }

  void prefetch_slot(std::size_t slot) const {
    for (std::size_t line = 0; line < std::min(out_bytes_, 8 * kCacheLine); line += kCacheLine) {
      __builtin_prefetch(out_ + slot * out_bytes_ + line, 1);
    }
  }

  bool read_run(const File& file, std::uint64_t offset, const RowRun& run, bool wait, const RowChecker& checker,
                Scratch& scratch) const {
    const bool in_place = width_ == 0 && !streaming_;
    if (!in_place) scratch.stored.reserve(run_rows_ * stored_bytes_);
    const std::span target(in_place ? out_ + run.slot * stored_bytes_ : scratch.stored.data(),
                           run.count * stored_bytes_);
    if (wait) {
      file.read(offset, target);
    } else if (!read_or_request(file, offset, target)) {
      return false;
    }
    if (!in_place) deliver(target.data(), run, nullptr, checker, scratch);
    for (std::size_t i = 0; in_place && i < run.count; ++i) checker.check(run.row + i, &target[i * stored_bytes_]);
    return true;
  }

  // `upcoming` is the row after the run, if that is in memory.
  void deliver(const std::byte* stored, const RowRun& run, const std::byte* upcoming, const RowChecker& checker,
               Scratch& scratch) const {
    std::byte* out = out_ + run.slot * out_bytes_;
    if (streaming_ && width_ != 0) scratch.widened.reserve(out_bytes_);
    for (std::size_t i = 0; i < run.count; ++i, out += out_bytes_, stored += stored_bytes_) {
      RowErrands errands{.streaming = streaming_, .upcoming = i + 1 < run.count ? stored + stored_bytes_ : upcoming};
      std::byte* widened = streaming_ ? scratch.widened.data() : out;
      if (width_ != 0) codec_.decode(stored, width_, reinterpret_cast<float*>(widened));
      if (width_ == 0 || streaming_) {
        errands.out = out;
        errands.in = {width_ == 0 ? stored : widened, out_bytes_};
      }
      checker.check(run.row + i, stored, errands);
    }
  }

  const Reader::State& store_;
  std::size_t column_;
  std::size_t shard_rows_;
  std::size_t stored_bytes_;
  std::size_t width_;  // 0 unless rows are widened
  std::size_t run_rows_;
  std::size_t runs_ahead_;  // a narrow row is done long before the next could come from memory
  std::size_t out_bytes_;
  bool streaming_;
  bool use_maps_;
  const Codec& codec_;
  RowHash hash_ = row_hash();
  std::byte* out_;
  std::vector<RowRun> runs_;
};

}  // namespace

void Reader::State::gather(std::size_t column, std::span<const std::int64_t> rows, bool widen, std::byte* out,
                           const Poll& poll) const {
  Gatherer gatherer(*this, column, rows, widen, out);
  for (std::size_t done = 0; done < rows.size();) {
    if (poll) poll();
    done = gatherer.read_slice(rows, done);
  }
}

}  // namespace strop::store
