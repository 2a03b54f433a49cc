#include "cpu/matmul.h"

#include <algorithm>

#include "base/error.h"
#include "base/overlap.h"
#include "cpu/active_tuning.h"

namespace strop {
namespace {

constexpr std::size_t kMaxSize = 1U << 30;

template <class T>
Extent checked_extent(const char* name, const MatrixView<T>& m) {
  if (std::max(m.rows, m.columns) > kMaxSize)
    fail("matmul: {} is {} x {}, but sizes go up to {}", name, m.rows, m.columns, kMaxSize);
  if (m.rows == 0 || m.columns == 0) return {};
  if (m.data == nullptr) fail("matmul: {} is {} x {} but has no data", name, m.rows, m.columns);
  if (m.stride < m.columns) fail("matmul: {} has {} columns but a stride of {}", name, m.columns, m.stride);
  return extent_of(m);
}

void multiply_on_shared_pool(const cpu::Gemm& problem) {
  const std::shared_ptr<ThreadPool> pool = shared_pool();
  const cpu::Schedule schedule = cpu::gemm_schedule(std::max(problem.rows, 1), std::max(problem.columns, 1),
                                                    std::max(problem.depth, 1), pool->size());
  cpu::gemm(cpu::kernels(), problem, schedule, *pool);
}

}  // namespace

cpu::Gemm cpu::checked_gemm(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out) {
  if (a.columns != b.rows) {
    fail("matmul: a is {} x {} and b is {} x {}, but a's columns must equal b's rows", a.rows, a.columns, b.rows,
         b.columns);
  }
  if (out.rows != a.rows || out.columns != b.columns) {
    fail("matmul: the product is {} x {}, but out is {} x {}", a.rows, b.columns, out.rows, out.columns);
  }
  const Extent written = checked_extent("out", out);
  for (const Extent read : {checked_extent("a", a), checked_extent("b", b)}) {
    if (overlap(read, written)) fail("matmul: out overlaps an input; give it memory of its own");
  }
  return {a.data,
          a.stride,
          b.data,
          b.stride,
          out.data,
          out.stride,
          static_cast<int>(a.rows),
          static_cast<int>(b.columns),
          static_cast<int>(a.columns)};
}

void matmul(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out, const Poll& poll) {
  const cpu::Gemm problem = cpu::checked_gemm(a, b, out);
  // Each slice packs b again, so it has enough rows to pay for that.
  constexpr std::size_t kSliceWork = 1ULL << 35;
  const std::size_t slice = std::max<std::size_t>(kSliceWork / std::max<std::size_t>(b.rows * b.columns, 1), 1024);
  if (!poll || a.rows <= slice) return multiply_on_shared_pool(problem);
  for (std::size_t row = 0; row < a.rows; row += slice) {
    if (row > 0) poll();
    cpu::Gemm part = problem;
    part.a += row * a.stride;
    part.c += row * out.stride;
    part.rows = static_cast<int>(std::min(slice, a.rows - row));
    multiply_on_shared_pool(part);
  }
}

}  // namespace strop
