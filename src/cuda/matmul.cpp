#include "cuda/matmul.h"

#include "cpu/matmul.h"
#include "cuda/gemm_schedule.h"

namespace strop::cuda {
namespace {

/// Its rows are padded to 16 bytes, which lets the kernel use its widest accesses.
class DeviceMatrix {
 public:
  DeviceMatrix(std::size_t rows, std::size_t columns, const char* purpose)
      : rows_(rows), bytes_(columns * sizeof(float)), pitch_(round_up(bytes_, 16)), memory_(rows * pitch_, purpose) {}

  float* data() const { return memory_.as<float>(); }
  std::size_t stride() const { return pitch_ / sizeof(float); }
  void upload(Stream& stream, const float* from, std::size_t stride) const {
    stream.copy_rows(data(), pitch_, from, stride * sizeof(float), bytes_, rows_);
  }
  void download(Stream& stream, float* to, std::size_t stride) const {
    stream.copy_rows(to, stride * sizeof(float), data(), pitch_, bytes_, rows_);
  }

 private:
  std::size_t rows_, bytes_, pitch_;
  DeviceMemory memory_;
};

}  // namespace

void multiply_from_host(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out,
                        const Poll& /*poll*/) {
  const cpu::Gemm g = cpu::checked_gemm(a, b, out);
  Stream stream;
  const DeviceMatrix left(a.rows, a.columns, "matmul's a"), right(b.rows, b.columns, "matmul's b");
  const DeviceMatrix result(out.rows, out.columns, "matmul's result");
  left.upload(stream, a.data, a.stride);
  right.upload(stream, b.data, b.stride);
  gemm(stream,
       {left.data(), left.stride(), right.data(), right.stride(), result.data(), result.stride(), g.rows, g.columns,
        g.depth},
       gemm_schedule(g.rows, g.columns, g.depth));
  result.download(stream, out.data, out.stride);
  stream.synchronize();
}

}  // namespace strop::cuda
