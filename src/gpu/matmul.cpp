#include "gpu/matmul.h"

#include "cpu/matmul.h"
#include "gpu/gemm_schedule.h"

namespace strop::gpu {
namespace {

/// Its rows are padded to 16 bytes, which lets the kernel use its widest accesses.
class DeviceMatrix {
 public:
  DeviceMatrix(Driver& driver, std::size_t rows, std::size_t columns, const char* purpose)
      : rows_(rows),
        bytes_(columns * sizeof(float)),
        pitch_(round_up(bytes_, 16)),
        memory_(driver, rows * pitch_, purpose) {}

  float* data() const { return memory_.as<float>(); }
  std::size_t stride() const { return pitch_ / sizeof(float); }
  void upload(Stream& stream, const float* from, std::size_t stride) const {
    stream.copy({.direction = Direction::kToDevice,
                 .to = data(),
                 .from = from,
                 .bytes = bytes_,
                 .rows = rows_,
                 .to_stride = pitch_,
                 .from_stride = stride * sizeof(float)});
  }
  void download(Stream& stream, float* to, std::size_t stride) const {
    stream.copy({.direction = Direction::kToHost,
                 .to = to,
                 .from = data(),
                 .bytes = bytes_,
                 .rows = rows_,
                 .to_stride = stride * sizeof(float),
                 .from_stride = pitch_});
  }

 private:
  std::size_t rows_, bytes_, pitch_;
  DeviceMemory memory_;
};

}  // namespace

void multiply_from_host(Driver& driver, MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out) {
  const cpu::Gemm g = cpu::checked_gemm(a, b, out);
  const DeviceMatrix left(driver, a.rows, a.columns, "matmul's a"), right(driver, b.rows, b.columns, "matmul's b");
  const DeviceMatrix result(driver, out.rows, out.columns, "matmul's result");
  // It goes first, and so waits before the matrices are freed.
  Stream stream(driver);
  left.upload(stream, a.data, a.stride);
  right.upload(stream, b.data, b.stride);
  gemm(stream,
       {left.data(), left.stride(), right.data(), right.stride(), result.data(), result.stride(), g.rows, g.columns,
        g.depth},
       gemm_schedule(driver, g.rows, g.columns, g.depth));
  result.download(stream, out.data, out.stride);
  stream.synchronize();
}

}  // namespace strop::gpu
