#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "formats/safetensors.h"
#include "strop/store.h"

namespace strop::store {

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

/// Where everything lies in a shard. It depends only on the layout and the shard's rows.
class ShardFormat {
 public:
  /// `layout` has been checked.
  explicit ShardFormat(const Layout& layout);

  const std::vector<Column>& columns() const { return columns_; }
  std::size_t column_of(Label label) const { return taps_ + label; }
  /// Each column's place in the file, and then the file's size.
  std::vector<std::uint64_t> offsets(std::size_t rows) const;
  std::string header(std::size_t shard, std::size_t rows) const;
  /// Of all the shards of a store with that many rows. Saturates.
  std::uint64_t total_bytes(std::uint64_t rows) const;

 private:
  std::vector<Column> columns_;
  std::size_t taps_;
  std::size_t shard_rows_;
  std::size_t header_bytes_;
};

std::string shard_name(std::size_t shard);

}  // namespace strop::store
