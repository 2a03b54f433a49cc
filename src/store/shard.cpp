#include "store/shard.h"

#include <xxhash.h>

#include <bit>
#include <cstring>
#include <limits>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/json_writer.h"
#include "store/file.h"
#include "store/row_hash.h"

namespace strop::store {

static_assert(std::endian::native == std::endian::little, "values are written as they lie in memory");

Column Column::of_tap(const Tap& tap, Dtype dtype) {
  constexpr const char* kTensorTypes[] = {"F32", "F16", "BF16", "U8"};
  const std::size_t bytes = store::row_bytes(dtype, tap.width);
  return {tap.name, kTensorTypes[static_cast<int>(dtype)], dtype == Dtype::kQ8 ? bytes : tap.width, bytes};
}

TensorSpec Column::spec(std::uint64_t rows) const {
  TensorSpec result{name, dtype, {static_cast<std::int64_t>(rows)}};
  if (elements != 0) result.shape.push_back(static_cast<std::int64_t>(elements));
  return result;
}

ShardFormat::ShardFormat(const Layout& layout, int version)
    : taps_(layout.taps.size()), shard_rows_(layout.shard_rows), has_row_checksums_(version >= 2) {
  // Room for the longest header, so that the data starts at the same place in every shard.
  std::size_t longest = 512;
  for (const Tap& tap : layout.taps) {
    columns_.push_back(Column::of_tap(tap, layout.dtype));
    longest += compact_json(tap.name).size() + 192;
  }
  if (has_row_checksums_) longest += (taps_ + 3) * 128;
  header_bytes_ = round_up(longest, kPage);
  columns_.push_back({"strop.document", "I64", 0, 8});
  columns_.push_back({"strop.token", "I32", 0, 4});
  columns_.push_back({"strop.position", "I32", 0, 4});
}

std::vector<std::uint64_t> ShardFormat::offsets(std::size_t rows) const {
  std::vector<std::uint64_t> result{header_bytes_};
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    result.push_back(round_up(result.back() + rows * columns_[i].row_bytes, i < taps_ ? kPage : 1));
  }
  result.push_back(result.back() + (has_row_checksums_ ? columns_.size() * rows * sizeof(RowChecksum) : 0));
  return result;
}

std::string ShardFormat::header(std::size_t shard, std::size_t rows) const {
  const std::vector<std::uint64_t> starts = offsets(rows);
  std::vector<TensorSpec> tensors;
  for (std::size_t i = 0; i < columns_.size(); ++i) {
    tensors.push_back(columns_[i].spec(rows));
    // safetensors allows no gap between tensors.
    const auto gap = static_cast<std::int64_t>(starts[i + 1] - starts[i] - tensors.back().bytes());
    if (gap != 0) tensors.push_back({fmt::format("{}padding.{}", kReservedPrefix, i), "U8", {gap}});
  }
  for (std::size_t i = 0; has_row_checksums_ && i < columns_.size(); ++i) {
    tensors.push_back({fmt::format("{}checksum.{}", kReservedPrefix, i), "I32", {static_cast<std::int64_t>(rows)}});
  }
  return safetensors_header(tensors, {{"strop.first_row", std::to_string(shard * shard_rows_)}}, header_bytes_);
}

std::uint64_t ShardFormat::seal(std::byte* image, std::size_t rows) const {
  const RowHash hash = row_hash();
  const std::vector<std::uint64_t> starts = offsets(rows);
  const std::uint64_t checksum = XXH3_64bits(image, starts[columns_.size()]);
  for (std::size_t column = 0; has_row_checksums_ && column < columns_.size(); ++column) {
    const std::size_t bytes = columns_[column].row_bytes;
    for (std::size_t row = 0, index = column * rows; row < rows; ++row, ++index) {
      const RowChecksum sum = row_checksum(hash({image + starts[column] + row * bytes, bytes}, {}), checksum, index);
      std::memcpy(image + starts[columns_.size()] + index * sizeof sum, &sum, sizeof sum);
    }
  }
  return checksum;
}

std::uint64_t ShardFormat::total_bytes(std::uint64_t rows) const {
  const std::uint64_t last = rows % shard_rows_ == 0 ? 0 : offsets(rows % shard_rows_).back();
  const std::uint64_t most = std::numeric_limits<std::int64_t>::max() - last;
  return last + std::min(checked_multiply(rows / shard_rows_, offsets(shard_rows_).back()).value_or(most), most);
}

std::string shard_name(std::size_t shard) { return fmt::format("shard-{:07}.safetensors", shard); }

}  // namespace strop::store
