#include <xxhash.h>

#include <algorithm>

#include "base/error.h"
#include "store/reader_state.h"

namespace strop::store {
namespace {

// In one word, so that threads can share it.
std::uint64_t stamp_hash(const FileStamp& stamp) { return XXH3_64bits(&stamp, sizeof stamp); }

}  // namespace

Reader::State::State(const std::filesystem::path& path, std::optional<bool> resident)
    : folder(full_path(path)),
      manifest(Manifest::read(folder)),
      format(manifest.layout, manifest.version),
      full_offsets(format.offsets(manifest.layout.shard_rows)),
      last_offsets(format.offsets(manifest.rows == 0 ? 0 : manifest.rows_in(manifest.checksums.size() - 1))),
      checked(manifest.checksums.size()),
      stamps(format.has_row_checksums() ? 0 : checked.size()),
      checksums(checked.size(), format.columns().size()),
      maps(manifest, format, resident) {
  for (std::size_t shard = 0; shard < stamps.size(); ++shard) {
    try {
      stamps[shard] = stamp_hash(open(shard).stamp());
    } catch (const Error&) {
      // Reading reports a missing shard when it gets there.
    }
  }
}

std::optional<FileStamp> Reader::State::trusted_stamp(std::size_t shard, const File& file) const {
  if (stamps.empty()) return std::nullopt;
  const FileStamp stamp = file.stamp();
  // It may only have been touched, or restored from a copy.
  if (stamps[shard] != stamp_hash(stamp)) {
    check_size(shard, file);
    check_content(shard, file);
    stamps[shard] = stamp_hash(stamp);
  }
  return stamp;
}

void Reader::State::check_size(std::size_t shard, const File& file) const {
  if (file.size() == offsets(shard).back()) return;
  fail("{}: the shard is damaged or half-copied: it has {} bytes instead of {}. {}", file.path().string(), file.size(),
       offsets(shard).back(), kShardRemedy);
}

void Reader::State::check_shard(std::size_t shard, const File& file) const {
  if (checked[shard]) return;
  check_size(shard, file);
  const std::string expected = format.header(shard, manifest.rows_in(shard));
  std::string found(expected.size(), '\0');
  file.read(0, std::as_writable_bytes(std::span(found)));
  if (found != expected) {
    fail("{}: the shard is damaged or misplaced: its header does not agree with the manifest. {}", file.path().string(),
         kShardRemedy);
  }
  checked[shard] = true;
}

void Reader::State::check_dtype(Dtype dtype) const {
  if (dtype == Dtype::kF32 || dtype == manifest.layout.dtype) return;
  fail("{}: rows come as f32 or as the stored type, which is {}, not as {}", folder.string(),
       dtype_name(manifest.layout.dtype), dtype_name(dtype));
}

Reader::Reader(const std::filesystem::path& folder, std::optional<bool> resident)
    : state_(std::make_shared<State>(folder, resident)) {}

const std::filesystem::path& Reader::folder() const { return state_->folder; }
const Layout& Reader::layout() const { return state_->manifest.layout; }
std::uint64_t Reader::rows() const { return state_->manifest.rows; }
std::size_t Reader::shards() const { return state_->manifest.checksums.size(); }
std::uint64_t Reader::bytes() const { return state_->format.total_bytes(rows()); }
bool Reader::finished() const { return state_->manifest.finished; }

std::size_t Reader::find_tap(std::string_view name) const {
  std::string names;
  for (std::size_t i = 0; i < layout().taps.size(); ++i) {
    if (layout().taps[i].name == name) return i;
    if (i <= 8) names += (i == 0 ? "" : ", ") + (i == 8 ? "..." : layout().taps[i].name);
  }
  fail("{}: the store has no tap named \"{:.300}\". It has: {}", folder().string(), name, names);
}

void Reader::read(std::size_t tap, std::span<const std::int64_t> rows, Dtype dtype, std::span<std::byte> out,
                  const Poll& poll) const {
  state_->check_dtype(dtype);
  if (tap >= layout().taps.size()) fail("{}: the store has no tap number {}", folder().string(), tap);
  const std::size_t needed = rows.size() * row_bytes(dtype, layout().taps[tap].width);
  if (out.size() != needed) fail("{} rows need {} bytes, and the output has {}", rows.size(), needed, out.size());
  state_->gather(tap, rows, dtype != layout().dtype, out.data(), poll);
}

Labels Reader::labels(std::span<const std::int64_t> rows, const Poll& poll) const {
  return {state_->label<std::int32_t>(kToken, rows, poll), state_->label<std::int64_t>(kDocument, rows, poll),
          state_->label<std::int32_t>(kPosition, rows, poll)};
}

void Reader::check_sizes() const {
  for (std::size_t shard = 0; shard < shards(); ++shard) {
    state_->check_size(shard, state_->open(shard));
  }
}

}  // namespace strop::store
