#include "weights/row_table.h"

#include <cstring>
#include <vector>

#include "base/error.h"
#include "base/platform.h"
#include "weights/matrix.h"
#include "weights/row.h"

namespace strop {
namespace {

void unpack_row(const RowLayout& layout, const std::byte* row, float* out) {
  if (info(layout.format).is_float()) return widen(layout.format, row, layout.width, out);
  read_row(layout, row, out);
}

}  // namespace

std::size_t row_bytes(WeightFormat format, int width) {
  return info(format).is_float() ? info(format).element_bytes() * width : RowLayout{format, width}.bytes();
}

void RowTable::unpack(const std::byte* row, float* out) const { unpack_row({format, width}, row, out); }

RowFile::RowFile(RowTable table)
    : table_(std::move(table)), stride_(row_bytes(table_.stored, table_.width)), file_(table_.file) {
  // Reading ahead would fill the system's cache with the rows of tokens that merely have neighbouring ids.
  platform::expect_random_reads(file_.descriptor());
}

void RowFile::read_stored(int first, int count, std::byte* out) const {
  if (table_.decoder) {
    std::vector<float> values(static_cast<std::size_t>(count) * table_.width);
    table_.decoder->read({.first = first, .count = count}, values.data());
    table_.decoder->release({.first = first, .count = count});
    std::memcpy(out, values.data(), stride_ * count);
  } else {
    file_.read(table_.offset + stride_ * first, {out, stride_ * count});
  }
  file_.require_stamp(table_.stamp);
}

void RowFile::read(int first, int count, std::byte* out) const {
  if (table_.format == table_.stored) return read_stored(first, count, out);
  std::vector<std::byte> stored(stride_ * count);
  std::vector<float> values(table_.width);
  read_stored(first, count, stored.data());
  for (int row = 0; row < count; ++row) {
    unpack_row({table_.stored, table_.width}, &stored[stride_ * row], values.data());
    if (pack_row({table_.format, table_.width}, values.data(), out + table_.row_bytes() * row)) continue;
    fail(
        "{}: row {} of {} holds NaN, infinity or a value too large for {}. The checkpoint is probably damaged; "
        "download it again",
        table_.file, first + row, table_.role.name, info(table_.format).name);
  }
}

void RowFile::prefetch(int row) const {
  if (!table_.decoder) platform::request_pages(file_.descriptor(), table_.offset + stride_ * row, stride_);
}

void RowFile::evict() const { platform::evict_pages(file_.descriptor(), table_.offset, stride_ * table_.rows); }

}  // namespace strop
