#include <xxhash.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/thread_pool.h"
#include "store/reader_state.h"

namespace strop::store {
namespace {

constexpr std::string_view kShardRemedy = "Restore the shard from a copy, or write the store again";

std::uint64_t file_checksum(const InputFile& file) {
  const std::unique_ptr<XXH3_state_t, decltype(&XXH3_freeState)> hash(XXH3_createState(), XXH3_freeState);
  if (!hash) throw std::bad_alloc();
  XXH3_64bits_reset(hash.get());
  const Buffer piece(256U << 10);
  for (std::uint64_t offset = 0, size = file.size(); offset < size; offset += piece.size()) {
    const std::size_t count = std::min<std::uint64_t>(piece.size(), size - offset);
    file.read(offset, {piece.data(), count});
    XXH3_64bits_update(hash.get(), piece.data(), count);
  }
  return XXH3_64bits_digest(hash.get());
}

// Empty if the shard is sound.
std::string shard_problem(const Reader::State& store, std::size_t shard) {
  try {
    const InputFile file(store.folder / shard_name(shard));
    store.check_shard(shard, file);
    const std::uint64_t found = file_checksum(file);
    if (found == store.manifest.checksums[shard]) return "";
    return fmt::format("{}: the shard is damaged: its checksum is {:016x}, and the manifest has {:016x}. {}",
                       file.path().string(), found, store.manifest.checksums[shard], kShardRemedy);
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace

Reader::State::State(const std::filesystem::path& path, bool resident)
    : folder(full_path(path)),
      manifest(Manifest::read(folder)),
      format(manifest.layout),
      full_offsets(format.offsets(manifest.layout.shard_rows)),
      last_offsets(format.offsets(manifest.rows == 0 ? 0 : manifest.rows_in(manifest.checksums.size() - 1))),
      checked(manifest.checksums.size()),
      maps(checked.size(), format.total_bytes(manifest.rows), resident ? 0 : manifest.rows, format.columns().size()) {}

void Reader::State::check_size(std::size_t shard, const InputFile& file) const {
  if (file.size() == offsets(shard).back()) return;
  fail("{}: the shard is damaged or half-copied: it has {} bytes instead of {}. {}", file.path().string(), file.size(),
       offsets(shard).back(), kShardRemedy);
}

void Reader::State::check_shard(std::size_t shard, const InputFile& file) const {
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

Reader::Reader(const std::filesystem::path& folder, bool resident)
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
    state_->check_size(shard, InputFile(folder() / shard_name(shard)));
  }
}

std::vector<std::string> Reader::verify(const Progress& progress) const {
  const std::shared_ptr<ThreadPool> pool = shared_pool();
  const std::size_t group = std::min(2 * pool->size(), 16);
  std::vector<std::string> problems(shards());
  for (std::size_t first = 0; first < shards(); first += group) {
    if (progress) progress(static_cast<double>(first) / static_cast<double>(shards()));
    pool->for_each(std::min(group, shards() - first),
                   [&](std::size_t i, int) { problems[first + i] = shard_problem(*state_, first + i); });
  }
  std::erase(problems, "");
  return problems;
}

void require_intact(const Reader& reader, const Progress& progress) {
  const std::vector<std::string> problems = reader.verify(progress);
  if (!problems.empty()) throw Error(problems.front());
}

}  // namespace strop::store
