#include <xxhash.h>

#include <algorithm>

#include "base/error.h"
#include "fuzz/trial.h"
#include "store/manifest.h"
#include "store/shard.h"

namespace strop::fuzz {
namespace {

constexpr std::uint64_t kMostStoreBytes = 256 << 10;

std::string sealed(const std::string& manifest) {
  const std::string body = manifest.substr(0, manifest.rfind('}')) + ",\n";
  return body + fmt::format(" \"checksum\": \"{:016x}\"\n}}\n", XXH3_64bits(body.data(), body.size()));
}

// Shards that agree with the manifest, with `filling` over and over for their values and labels.
void write_shards(const Trial& trial, const std::string& filling) {
  store::Manifest manifest = store::Manifest::read(trial.folder);
  const store::ShardFormat format(manifest.layout, manifest.version);
  if (filling.empty() || format.total_bytes(manifest.rows) > kMostStoreBytes) return;
  for (std::size_t shard = 0; shard < manifest.checksums.size(); ++shard) {
    const std::size_t size = format.offsets(manifest.rows_in(shard)).back();
    std::string file = format.header(shard, manifest.rows_in(shard));
    while (file.size() < size) file += filling;
    file.resize(size);
    manifest.checksums[shard] = format.seal(reinterpret_cast<std::byte*>(file.data()), manifest.rows_in(shard));
    trial.write(store::shard_name(shard), file);
  }
  manifest.write(trial.folder);
}

void read_rows(const store::Reader& reader) {
  const std::vector<std::int64_t> rows{static_cast<std::int64_t>(reader.rows()) - 1, 0};
  reader.labels(rows);
  for (std::size_t tap = 0; tap < reader.layout().taps.size(); ++tap) {
    for (const store::Dtype dtype : {store::Dtype::kF32, reader.layout().dtype}) {
      std::vector<std::byte> out(rows.size() * store::row_bytes(dtype, reader.layout().taps[tap].width));
      reader.read(tap, rows, dtype, out);
    }
  }
}

void read_batches(const store::Reader& reader) {
  const store::BatchOptions options{.batch_size = 3, .seed = 1, .skip_tokens = reader.layout().special_tokens};
  store::Batches batches(reader, {0}, store::Dtype::kF32, options);
  for (int i = 0; i < 3; ++i) batches.next();
}

void merge_alone(const Trial& trial, const store::Reader& reader) {
  store::merge(std::vector{trial.folder}, trial.folder / "merged");
  ensure(store::Reader(trial.folder / "merged").rows() == reader.rows(), "a merge keeps every row");
}

}  // namespace

void try_store(Trial& trial) {
  trial.unpack();
  if (const std::string* manifest = trial.input.find("manifest")) trial.write("manifest.json", sealed(*manifest));
  write_shards(trial, trial.input.get("filling"));
  const store::Reader reader(trial.folder);
  trial.attempt([&] { reader.check_sizes(); });
  reader.verify();
  trial.attempt([&] { read_rows(reader); });
  trial.attempt([&] { read_batches(reader); });
  for (const auto format : {store::ExportFormat::kNpy, store::ExportFormat::kSafetensors}) {
    const auto output = trial.folder / fmt::format("export-{}", static_cast<int>(format));
    trial.attempt([&] { store::export_file(reader, output, {format, {reader.layout().taps.back().name}}); });
  }
  // Writing rightly holds a whole shard in memory.
  if (store::estimate_bytes(reader.layout(), reader.layout().shard_rows) > kMostStoreBytes) return;
  if (reader.finished()) trial.attempt([&] { merge_alone(trial, reader); });
  store::Writer(trial.folder, reader.layout(), store::Writer::Mode::kResume).abandon();
}

}  // namespace strop::fuzz
