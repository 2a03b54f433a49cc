#include "weights/row_table.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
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
    : table_(std::move(table)),
      stride_(row_bytes(table_.stored, table_.width)),
      descriptor_(::open(table_.file.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor_ < 0) fail("{}: cannot open it: {}", table_.file, std::strerror(errno));
  // Reading ahead would fill the system's cache with the rows of tokens that merely have neighbouring ids.
  platform::expect_random_reads(descriptor_);
}

RowFile::~RowFile() { ::close(descriptor_); }

void RowFile::read_stored(int first, int count, std::byte* out) const {
  const std::size_t start = table_.offset + stride_ * first;
  for (std::size_t done = 0, size = stride_ * count; done < size;) {
    const ssize_t got = ::pread(descriptor_, out + done, size - done, static_cast<off_t>(start + done));
    if (got < 0 && errno == EINTR) continue;
    if (got <= 0) {
      fail("{}: cannot read row {} of {}: {}. The file must stay as it is while the model is loaded; load it again",
           table_.file, first + done / stride_, table_.role.name,
           got == 0 ? "the file has become shorter" : std::strerror(errno));
    }
    done += got;
  }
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

void RowFile::prefetch(int row) const { platform::request_pages(descriptor_, table_.offset + stride_ * row, stride_); }

void RowFile::evict() const { platform::evict_pages(descriptor_, table_.offset, stride_ * table_.rows); }

}  // namespace strop
