#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/safetensors.h"
#include "strop/store.h"

namespace strop::store {

/// Version 1 has no checksums of rows.
constexpr int kFormatVersion = 2;
constexpr std::string_view kReservedPrefix = "strop.";

/// The columns that follow the taps.
enum Label : std::uint8_t { kDocument, kToken, kPosition };
constexpr std::size_t kLabelBytes = 8 + 4 + 4;

/// A tap or a label: a tensor with an entry for each row.
struct Column {
  std::string name;
  std::string dtype;     ///< as safetensors spells it
  std::size_t elements;  ///< in a row; 0 for a label, which has one axis
  std::size_t row_bytes;

  static Column of_tap(const Tap& tap, Dtype dtype);
  TensorSpec spec(std::uint64_t rows) const;
};

using RowChecksum = std::uint32_t;

/// `index` is the checksum's place among all those of its shard. With that and the shard's checksum in it, a row is
/// also refused if it is sound but belongs to another place or another store.
inline RowChecksum row_checksum(std::uint64_t row_hash, std::uint64_t shard_checksum, std::uint64_t index) {
  return static_cast<RowChecksum>(row_hash + shard_checksum + index);
}

/// Where everything lies in a shard. It depends only on the layout and the shard's rows.
class ShardFormat {
 public:
  /// `layout` has been checked.
  explicit ShardFormat(const Layout& layout, int version = kFormatVersion);

  const std::vector<Column>& columns() const { return columns_; }
  std::size_t column_of(Label label) const { return taps_ + label; }
  bool has_row_checksums() const { return has_row_checksums_; }
  /// Each column's place in the file, then that of the rows' checksums, column by column, and then the file's size.
  std::vector<std::uint64_t> offsets(std::size_t rows) const;
  std::string header(std::size_t shard, std::size_t rows) const;
  /// Fills in the rows' checksums of a shard that is otherwise whole, and returns the shard's own.
  std::uint64_t seal(std::byte* image, std::size_t rows) const;
  /// Of all the shards of a store with that many rows. Saturates.
  std::uint64_t total_bytes(std::uint64_t rows) const;

 private:
  std::vector<Column> columns_;
  std::size_t taps_;
  std::size_t shard_rows_;
  std::size_t header_bytes_;
  bool has_row_checksums_;
};

std::string shard_name(std::size_t shard);

}  // namespace strop::store
