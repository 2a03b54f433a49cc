#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "strop/error.h"
#include "strop/poll.h"

/// The activation store: a folder of rows that is written once, in order, and read in any order.
namespace strop::store {

/// A Poll that is told what share of the work is done.
using Progress = std::function<void(double done)>;

enum class Dtype : std::uint8_t { kF32, kF16, kBF16, kQ8 };

/// "f32", "f16", "bf16" or "q8".
Dtype parse_dtype(std::string_view name);
const char* dtype_name(Dtype dtype);
std::size_t row_bytes(Dtype dtype, std::size_t width);

struct Tap {
  std::string name;
  std::size_t width = 0;

  bool operator==(const Tap&) const = default;
};

/// One of several stores that `merge` joins. The parts number their documents as the whole would, in rising order.
struct Part {
  int index = 0;  ///< from 0
  int count = 1;

  bool operator==(const Part&) const = default;
};

/// All that is fixed when a store is created.
struct Layout {
  std::vector<Tap> taps;
  Dtype dtype = Dtype::kBF16;
  /// Where the rows come from: model, weights, input and so on. Resuming and merging need them equal.
  std::map<std::string, std::string> settings;
  /// The ids that a reader may want to leave out.
  std::vector<std::int32_t> special_tokens;
  std::optional<Part> part;
  /// Rows are committed this many at a time. 0 chooses shards of about 32 MiB.
  std::size_t shard_rows = 0;
};

/// The disk space of a store with that many rows.
std::uint64_t estimate_bytes(const Layout& layout, std::uint64_t rows);
/// Throws Error if the file system that holds `path`, or would hold it, has less room.
void require_free_space(const std::filesystem::path& path, std::uint64_t bytes);

/// One tap's values for a run of rows.
struct Values {
  const void* data = nullptr;
  Dtype dtype = Dtype::kF32;
  std::size_t stride = 0;  ///< bytes from a row to the next; 0 if they touch
};

struct Rows {
  std::size_t count = 0;
  std::vector<Values> taps;  ///< in the layout's order
  // Each has `count` entries, or none: then -1 is stored.
  std::span<const std::int32_t> tokens;
  std::span<const std::int64_t> documents;
  std::span<const std::int32_t> positions;
};

/// Where the committed rows end, which may be inside a document.
struct ResumePoint {
  std::uint64_t rows = 0;
  std::int64_t document = -1;       ///< of the last row
  std::uint64_t document_rows = 0;  ///< how many rows at the end belong to it
};

/// Writes a store. Its bytes depend only on the layout and the rows, not on how they were cut into calls or runs.
/// One thread at a time may use it.
class Writer {
 public:
  enum class Mode : std::uint8_t { kCreate, kResume };

  /// kResume also continues a store of the same layout. Other content in the folder is refused, as is a second writer.
  Writer(const std::filesystem::path& folder, Layout layout, Mode mode = Mode::kCreate);
  Writer(Writer&&) noexcept;
  Writer& operator=(Writer&&) noexcept;
  /// Without finish(), full shards stay committed and the rows after them are dropped.
  ~Writer();

  const Layout& layout() const;
  /// What the folder held when it was opened.
  const ResumePoint& resumed() const;
  /// The store is whole and takes no more rows.
  bool finished() const;
  /// Rows that are safe on disk, and the size of their shards.
  std::uint64_t committed_rows() const;
  std::uint64_t committed_bytes() const;

  /// Converts the rows; another thread writes them. If a value does not fit the type, none of the rows is taken.
  void append(const Rows& rows, const Poll& poll = {});
  /// Converts on another thread too. The memory that `rows` points to must stay as it is until the next call of
  /// append, lend or finish returns, or the writer is destroyed. That call throws this one's error.
  void lend(Rows rows);
  /// Commits the remaining rows, marks the store as finished and gives up the lock.
  void finish();
  /// Waits for the shards that are being written, and gives up the lock. The store is left to be resumed.
  void abandon();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Where rows came from; -1 where the writer did not say.
struct Labels {
  std::vector<std::int32_t> tokens;
  std::vector<std::int64_t> documents;
  std::vector<std::int32_t> positions;
};

/// The rows that were committed when it was opened. It is cheap to copy, and may be shared among threads.
class Reader {
 public:
  /// Mapping cached shards is faster than copying them, but counts as resident memory. A first shuffled pass maps them
  /// if the store fits in 1 GiB, which all readers of the process share, and later passes if it fits in a quarter of
  /// RAM. If `resident` is true, that quarter holds from the first read. If it is false, nothing is mapped.
  explicit Reader(const std::filesystem::path& folder, std::optional<bool> resident = std::nullopt);

  const std::filesystem::path& folder() const;
  const Layout& layout() const;
  std::uint64_t rows() const;
  std::size_t shards() const;
  std::uint64_t bytes() const;
  bool finished() const;
  /// The tap's place in the layout. Throws Error if there is none of that name.
  std::size_t find_tap(std::string_view name) const;

  /// Writes the rows one after another, as f32 or in the stored type. A row that is damaged, or whose file has changed
  /// since the store was opened, is an Error.
  void read(std::size_t tap, std::span<const std::int64_t> rows, Dtype dtype, std::span<std::byte> out,
            const Poll& poll = {}) const;
  Labels labels(std::span<const std::int64_t> rows, const Poll& poll = {}) const;
  /// The median Euclidean norm of the tap's rows, or of a sample of 16,384 that depends only on their number.
  double median_norm(std::size_t tap, const Poll& poll = {}) const;
  /// The rows whose norm is above `limit` or is NaN, in rising order. It reads the whole tap.
  std::vector<std::int64_t> rows_above_norm(std::size_t tap, double limit, const Poll& poll = {}) const;
  /// Throws Error if a shard is missing or has the wrong size. Reading finds that only when it gets there.
  void check_sizes() const;
  /// Reads every byte, and returns a message for each shard that is missing, differs from what was written, or holds
  /// NaN or infinity.
  std::vector<std::string> verify(const Progress& progress = {}) const;

  struct State;
  const State& state() const { return *state_; }

 private:
  std::shared_ptr<const State> state_;
};

struct BatchOptions {
  std::size_t batch_size = 4096;
  /// None gives the stored order. A seed gives the same order in every release.
  std::optional<std::uint64_t> seed;
  /// Rank r takes batches r, r + world_size and so on.
  std::uint64_t rank = 0;
  std::uint64_t world_size = 1;
  /// Of this rank's batches, take every `step`th, from number `start`.
  std::uint64_t start = 0;
  std::uint64_t step = 1;
  /// Leaves out the last rows, so that every batch is full and every rank has as many.
  bool drop_last = false;
  /// Leaves out rows with these tokens, and rows at earlier positions, which in a capture count from the start of
  /// their window. Each such row costs 8 bytes of memory.
  std::vector<std::int32_t> skip_tokens;
  std::int32_t min_position = 0;
  /// Leaves out these rows too, such as those that Reader::rows_above_norm gives. They may be in any order.
  std::vector<std::int64_t> skip_rows;
};

struct Batch {
  std::vector<std::int64_t> rows;
  /// One block for each tap. Later batches reuse its memory once it is released.
  std::vector<std::shared_ptr<std::byte>> values;
};

/// One pass over a store. The next batch is read while the caller works on this one.
class Batches {
 public:
  Batches(const Reader& reader, std::vector<std::size_t> taps, Dtype dtype, const BatchOptions& options,
          const Poll& poll = {});
  Batches(Batches&&) noexcept;
  Batches& operator=(Batches&&) noexcept;
  ~Batches();

  std::uint64_t remaining() const;
  std::optional<Batch> next(const Poll& poll = {});

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// Joins finished stores into a new one. A full set of parts, in any order, gives the bytes of a store that was written
/// in one piece. Other stores follow one another, and each one's documents are numbered after those before it.
void merge(std::span<const std::filesystem::path> folders, const std::filesystem::path& output,
           const Progress& progress = {});

enum class ExportFormat : std::uint8_t { kRaw, kNpy, kSafetensors };

struct ExportOptions {
  ExportFormat format = ExportFormat::kSafetensors;
  /// None means all. Raw and .npy files hold one, which may be "strop.token", "strop.document" or "strop.position".
  std::vector<std::string> taps;
  /// f32 or the stored type. None means the stored type if the format has it.
  std::optional<Dtype> dtype;
  /// Shuffles as Batches does.
  std::optional<std::uint64_t> seed;
};

/// Checks every shard and writes one new file. Returns the type of the taps in it.
Dtype export_file(const Reader& reader, const std::filesystem::path& output, const ExportOptions& options,
                  const Progress& progress = {});

}  // namespace strop::store
