#pragma once

#include <cstddef>
#include <string>

#include "weights/format.h"
#include "weights/tensor_class.h"

namespace strop {

/// A float row is its plain values. A quantised row is a run of blocks, each holding the next 512 values, 32 to a
/// column, and the last padded with zeros. So a row can be read without its neighbours.
std::size_t row_bytes(WeightFormat format, int width);
void unpack_row(WeightFormat format, int width, const std::byte* row, float* out);

/// A table with a row for each token, too large to load, which stays in its file.
struct RowTable {
  MatrixRole role;
  int rows;
  int width;
  WeightFormat format;  ///< what the policy asks for
  WeightFormat stored;  ///< what the file holds
  std::string file;
  std::size_t offset;  ///< of the first row

  std::size_t row_bytes() const { return strop::row_bytes(format, width); }
  std::size_t bytes() const { return row_bytes() * rows; }
};

/// Reads a table's rows without mapping them, so that they do not become resident. Thread-safe.
class RowFile {
 public:
  explicit RowFile(RowTable table);
  RowFile(const RowFile&) = delete;
  RowFile& operator=(const RowFile&) = delete;
  ~RowFile();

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
  int descriptor_;
};

}  // namespace strop
