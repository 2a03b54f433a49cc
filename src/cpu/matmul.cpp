#include "cpu/matmul.h"

#include <algorithm>
#include <cstdint>

#include "base/error.h"
#include "cpu/active_tuning.h"

namespace strop {
namespace {

constexpr std::size_t kMaxSize = 1U << 30;

struct Extent {
  std::uintptr_t begin;
  std::uintptr_t end;
};

template <class T>
Extent checked_extent(const char* name, const MatrixView<T>& m) {
  if (std::max(m.rows, m.columns) > kMaxSize)
    fail("matmul: {} is {} x {}, but sizes go up to {}", name, m.rows, m.columns, kMaxSize);
  if (m.rows == 0 || m.columns == 0) return {};
  if (m.data == nullptr) fail("matmul: {} is {} x {} but has no data", name, m.rows, m.columns);
  if (m.stride < m.columns) fail("matmul: {} has {} columns but a stride of {}", name, m.columns, m.stride);
  const auto begin = reinterpret_cast<std::uintptr_t>(m.data);
  return {begin, begin + ((m.rows - 1) * m.stride + m.columns) * sizeof(float)};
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
    if (read.begin < written.end && written.begin < read.end)
      fail("matmul: out overlaps an input; give it memory of its own");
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

void matmul(MatrixView<const float> a, MatrixView<const float> b, MatrixView<float> out) {
  const cpu::Gemm problem = cpu::checked_gemm(a, b, out);
  const std::shared_ptr<ThreadPool> pool = shared_pool();
  const cpu::Schedule schedule = cpu::gemm_schedule(std::max(problem.rows, 1), std::max(problem.columns, 1),
                                                    std::max(problem.depth, 1), pool->size());
  cpu::gemm(cpu::kernels(), problem, schedule, *pool);
}

}  // namespace strop
