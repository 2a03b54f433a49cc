#include <algorithm>
#include <array>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "base/atomic_file.h"
#include "base/buffer.h"
#include "base/error.h"
#include "store/codec.h"
#include "store/committer.h"
#include "store/file.h"
#include "store/layout.h"
#include "store/reader_state.h"

namespace strop::store {
namespace {

// Only what a killed writer leaves: a shard that the manifest does not count, or a manifest before its rename.
bool is_leftover(const std::string& name, const std::optional<Reader>& store) {
  if (name == std::string(kManifestName) + OutputFile::kSuffix) return true;
  // As earlier versions named it.
  if (name.starts_with(fmt::format(".{}.", kManifestName)) && name.ends_with(".tmp")) return true;
  if (!store || store->finished()) return false;
  return name == shard_name(store->shards()) || (name.starts_with("shard-") && name.ends_with(".safetensors.partial"));
}

void remove_leftovers(const std::filesystem::path& folder, const std::optional<Reader>& store) {
  std::error_code error;
  std::vector<std::filesystem::path> leftovers;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = entry.path().filename().string();
    if (is_leftover(name, store)) {
      leftovers.push_back(entry.path());
    } else if (!store && name != FolderLock::kName && name != "lost+found") {
      fail("{}: the folder holds {}, and is not a store. Choose a new or empty folder", folder.string(), name);
    }
  }
  if (error) fail("{}: cannot list it: {}", folder.string(), error.message());
  for (const std::filesystem::path& path : leftovers) std::filesystem::remove(path, error);
}

ResumePoint find_resume_point(const Reader& store) {
  ResumePoint point{.rows = store.rows()};
  for (std::uint64_t end = store.rows(); end > 0;) {
    std::vector<std::int64_t> rows(std::min<std::uint64_t>(end, 65536));
    end -= rows.size();
    std::iota(rows.begin(), rows.end(), end);
    const std::vector<std::int64_t> documents = store.state().label<std::int64_t>(kDocument, rows);
    if (point.document_rows == 0) point.document = documents.back();
    if (point.document < 0) break;
    const auto other = std::find_if(documents.rbegin(), documents.rend(), [&](auto d) { return d != point.document; });
    point.document_rows += other - documents.rbegin();
    if (other != documents.rend()) break;
  }
  return point;
}

template <class T>
void copy_labels(std::span<const T> labels, std::size_t first, std::size_t count, std::byte* out) {
  if (labels.empty()) {
    std::fill_n(reinterpret_cast<T*>(out), count, -1);
  } else {
    std::memcpy(out, labels.data() + first, count * sizeof(T));
  }
}

}  // namespace

struct Writer::State {
  State(const std::filesystem::path& path, Layout wanted, Mode mode);
  Manifest open(bool any_shard_rows, Mode mode);
  void check(const Rows& rows) const;
  void take(const Rows& rows, const Poll& poll);
  void convert(const Rows& rows, std::size_t tap, std::size_t first, std::size_t count, std::byte* out,
               std::size_t out_stride);
  void fill(const Rows& rows, std::size_t first, std::size_t count);
  std::byte* image();

  std::filesystem::path folder;
  Layout layout;
  std::optional<FolderLock> lock;
  ResumePoint resumed;
  bool finished = false;
  bool interrupted = false;
  std::optional<ShardFormat> format;
  std::vector<std::uint64_t> offsets;
  std::array<Buffer, 2> images;  // one is filled while the other is written
  std::size_t submitted = 0;
  std::size_t filled = 0;
  std::vector<float> widened;
  // Destroyed first, because their threads use the members above.
  std::optional<Committer> committer;
  Background converting;
};

Writer::State::State(const std::filesystem::path& path, Layout wanted, Mode mode) : folder(full_path(path)) {
  const bool any_shard_rows = wanted.shard_rows == 0;
  layout = checked_layout(std::move(wanted), folder.string());
  create_folder(folder);
  lock.emplace(folder);
  Manifest manifest = open(any_shard_rows, mode);
  format.emplace(layout, manifest.version);
  committer.emplace(folder, std::move(manifest));
  offsets = format->offsets(layout.shard_rows);
  if (finished) lock.reset();
}

Manifest Writer::State::open(bool any_shard_rows, Mode mode) {
  if (std::error_code error; !std::filesystem::exists(folder / kManifestName, error)) {
    remove_leftovers(folder, std::nullopt);
    Manifest manifest{layout};
    manifest.write(folder);
    return manifest;
  }
  const Reader store(folder);
  if (any_shard_rows) layout.shard_rows = store.layout().shard_rows;
  if (const auto difference = layout_difference(store.layout(), layout)) {
    fail("{}: this store was made with other settings: its {}. Use the same settings, or another folder",
         folder.string(), *difference);
  }
  if (mode != Mode::kResume) {
    fail("{}: a store of {} rows exists here already. {}hoose another folder", folder.string(), store.rows(),
         store.finished() ? "C" : "Resume it, or c");
  }
  store.check_sizes();
  remove_leftovers(folder, store);
  resumed = find_resume_point(store);
  finished = store.finished();
  return store.state().manifest;
}

void Writer::State::check(const Rows& rows) const {
  committer->check();
  if (finished) fail("{}: the store is finished and takes no more rows", folder.string());
  if (interrupted) fail("{}: the writer was interrupted. Open the store again to resume it", folder.string());
  if (rows.taps.size() != layout.taps.size()) {
    fail("{}: expected values for {} taps, found {}", folder.string(), layout.taps.size(), rows.taps.size());
  }
  for (const std::size_t size : {rows.tokens.size(), rows.documents.size(), rows.positions.size()}) {
    if (size != 0 && size != rows.count) fail("{}: {} rows have {} labels", folder.string(), rows.count, size);
  }
}

std::byte* Writer::State::image() {
  Buffer& buffer = images[submitted % 2];
  buffer.reserve(offsets.back() + 2 * kPage);
  const auto address = reinterpret_cast<std::uintptr_t>(buffer.data());
  return buffer.data() + (round_up(address, kPage) - address);
}

void Writer::State::convert(const Rows& rows, std::size_t tap, std::size_t first, std::size_t count, std::byte* out,
                            std::size_t out_stride) {
  const auto& [name, width] = layout.taps[tap];
  const Values& values = rows.taps[tap];
  const std::size_t in_bytes = row_bytes(values.dtype, width);
  const std::size_t stride = values.stride != 0 ? values.stride : in_bytes;
  const Codec& from = codec(values.dtype);
  const Codec& to = codec(layout.dtype);
  widened.resize(width);
  for (std::size_t row = first; row < first + count; ++row, out += out_stride) {
    const std::byte* in = static_cast<const std::byte*>(values.data) + row * stride;
    if (values.dtype == layout.dtype) {
      std::memcpy(out, in, in_bytes);
      continue;
    }
    if (values.dtype != Dtype::kF32) from.decode(in, width, widened.data());
    const float* floats = values.dtype == Dtype::kF32 ? reinterpret_cast<const float*>(in) : widened.data();
    if (to.encode(floats, width, out)) continue;

    const float value = *std::find_if(floats, floats + width, [&](float x) { return !can_hold(layout.dtype, x); });
    const bool half = layout.dtype == Dtype::kF16;
    fail("{}: tap {} has the value {} in {}, which overflows {}{}. Store {} instead", folder.string(), name, value,
         rows.documents.empty() ? fmt::format("row {} of the batch", row)
                                : fmt::format("document {}", rows.documents[row]),
         dtype_name(layout.dtype), half ? " (its largest is 65504)" : "", half ? "bf16" : "f32");
  }
}

void Writer::State::fill(const Rows& rows, std::size_t first, std::size_t count) {
  const auto place = [&](std::size_t column) {
    return image() + offsets[column] + filled * format->columns()[column].row_bytes;
  };
  for (std::size_t tap = 0; tap < layout.taps.size(); ++tap) {
    convert(rows, tap, first, count, place(tap), format->columns()[tap].row_bytes);
  }
  copy_labels(rows.documents, first, count, place(format->column_of(kDocument)));
  copy_labels(rows.tokens, first, count, place(format->column_of(kToken)));
  copy_labels(rows.positions, first, count, place(format->column_of(kPosition)));
  filled += count;
}

void Writer::State::take(const Rows& rows, const Poll& poll) {
  check(rows);
  // A shard that has gone to disk cannot be taken back, so the rows that follow it are tried first.
  const std::size_t room = layout.shard_rows - filled;
  for (std::size_t tap = 0; rows.count > room && tap < layout.taps.size(); ++tap) {
    if (rows.taps[tap].dtype == layout.dtype || layout.dtype == Dtype::kF32) continue;
    const Buffer discarded(format->columns()[tap].row_bytes);
    for (std::size_t row = room; row < rows.count; row += layout.shard_rows) {
      convert(rows, tap, row, std::min(layout.shard_rows, rows.count - row), discarded.data(), 0);
      if (poll) poll();
    }
  }
  for (std::size_t done = 0; done < rows.count;) {
    const std::size_t count = std::min(rows.count - done, layout.shard_rows - filled);
    fill(rows, done, count);
    done += count;
    if (filled < layout.shard_rows) break;
    interrupted = true;
    if (poll) poll();
    committer->submit(image(), filled, false, poll);
    ++submitted;
    filled = 0;
  }
  interrupted = false;
}

Writer::Writer(const std::filesystem::path& folder, Layout layout, Mode mode)
    : state_(std::make_unique<State>(folder, std::move(layout), mode)) {}
Writer::Writer(Writer&&) noexcept = default;
Writer& Writer::operator=(Writer&&) noexcept = default;
Writer::~Writer() = default;

const Layout& Writer::layout() const { return state_->layout; }
const ResumePoint& Writer::resumed() const { return state_->resumed; }
bool Writer::finished() const { return state_->finished; }
std::uint64_t Writer::committed_rows() const { return state_->committer->committed_rows(); }
std::uint64_t Writer::committed_bytes() const { return state_->format->total_bytes(committed_rows()); }

void Writer::append(const Rows& rows, const Poll& poll) {
  state_->converting.wait();
  state_->take(rows, poll);
}

void Writer::lend(Rows rows) {
  state_->converting.start([state = state_.get(), lent = std::move(rows)] { state->take(lent, {}); });
}

void Writer::finish() {
  State& state = *state_;
  state.converting.wait();
  if (state.finished) return;
  state.check({.taps = std::vector<Values>(state.layout.taps.size())});
  state.committer->submit(state.filled > 0 ? state.image() : nullptr, state.filled, true);
  state.committer->wait();
  state.finished = true;
  state.images = {};
  state.lock.reset();
}

void Writer::abandon() {
  State& state = *state_;
  const std::function<void()> waits[] = {[&] { state.converting.wait(); }, [&] { state.committer->wait(); }};
  for (const auto& wait : waits) {
    try {
      wait();
    } catch (const Error&) {
      // committed_rows() tells how far it came.
    }
  }
  state.interrupted = true;
  state.images = {};
  state.lock.reset();
}

}  // namespace strop::store
