#pragma once

#include <cstddef>
#include <memory>
#include <string>

#include "base/file.h"
#include "formats/row_decoder.h"
#include "weights/format.h"
#include "weights/tensor_class.h"

namespace strop {

/// A float row is its plain values, and a quantised one is as RowLayout describes.
std::size_t row_bytes(WeightFormat format, int width);

/// A table with a row for each token, too large to load, which stays in its file.
struct RowTable {
  MatrixRole role;
  int rows;
  int width;
  WeightFormat format;  ///< what the policy asks for
  WeightFormat stored;  ///< what the file holds
  std::string file;
  std::size_t offset;  ///< of the first row
  FileStamp stamp;     ///< of the file when the table was found in it
  /// If set, this gives the rows, as f32, and the file is not read directly. `owner` keeps its bytes mapped.
  std::shared_ptr<const RowDecoder> decoder = {};
  std::shared_ptr<const void> owner = {};

  std::size_t row_bytes() const { return strop::row_bytes(format, width); }
  std::size_t bytes() const { return row_bytes() * rows; }
  /// Widens a row that is in `format`.
  void unpack(const std::byte* row, float* out) const;
};

/// Reads a table's rows without mapping them, so that they do not become resident. Thread-safe.
class RowFile {
 public:
  explicit RowFile(RowTable table);

  const RowTable& table() const { return table_; }
  /// Writes `count` rows in `table().format`, quantising them if the file holds another.
  void read(int first, int count, std::byte* out) const;
  /// Asks the system to start fetching a row from the disk.
  void prefetch(int row) const;
  /// Asks the system to forget the rows that it has cached, so that a benchmark can meet a cold file.
  void evict() const;

 private:
  void read_stored(int first, int count, std::byte* out) const;

  RowTable table_;
  std::size_t stride_;
  File file_;
};

}  // namespace strop
