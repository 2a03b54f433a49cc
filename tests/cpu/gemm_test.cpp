#include "cpu/gemm.h"

#include "strop/matmul.h"
#include "support/numeric.h"
#include "support/testing.h"

namespace strop::cpu {
namespace {

using Floats = std::vector<float>;
constexpr float kGemmGuard = -12345;

// Operands with gaps between their rows and nothing after the last, so that sanitizers see any overrun.
struct Operands {
  Operands(std::mt19937& random, int m, int n, int k) : rows(m), columns(n), depth(k), gap(random_int(random, 0, 3)) {
    a = random_floats(random, rows * (depth + gap) - gap);
    b = random_floats(random, depth * (columns + gap) - gap);
  }

  Floats expected() const {
    Floats dense_a;
    Floats transposed_b;
    for (std::size_t i = 0; i < rows * depth; ++i) dense_a.push_back(a[i / depth * (depth + gap) + i % depth]);
    for (std::size_t i = 0; i < columns * depth; ++i)
      transposed_b.push_back(b[i % depth * (columns + gap) + i / depth]);
    return product_in_fp64(dense_a, transposed_b, depth);
  }

  Floats multiply(const Kernels& kernels, const Schedule& schedule, ThreadPool& pool) const {
    const std::size_t stride = columns + 1;
    Floats c(rows * stride, kGemmGuard);
    gemm(kernels,
         {a.data(), depth + gap, b.data(), columns + gap, c.data(), stride, int(rows), int(columns), int(depth)},
         schedule, pool);
    EXPECT_EQ(std::erase(c, kGemmGuard), rows);
    return c;
  }

  std::size_t rows;
  std::size_t columns;
  std::size_t depth;
  std::size_t gap;
  Floats a;
  Floats b;
};

using Gemms = OnEveryIsa;
STROP_ON_EVERY_ISA(Gemms);

TEST_P(Gemms, RaggedShapesAreRightAndKeepTheirBitsOnEverySchedule) {
  ThreadPool one(1);
  ThreadPool three(3);
  const auto pick = [&](int low, int high) { return random_int(random_, low, high); };
  for (int trial = 0; trial < 90; ++trial) {
    const int m = pick(1, 40);
    const int n = trial % 3 == 0 ? pick(1, 9) : pick(1, 90);
    const int k = pick(1, 100);
    SCOPED_TRACE(testing::Message() << m << "x" << n << "x" << k);
    const Operands operands(random_, m, n, k);
    const Floats c = operands.multiply(kernels_, default_gemm_schedule(m, n, k, 1), one);
    ASSERT_TRUE(close_to(c, operands.expected(), 5e-6));
    for (int variant = 0; variant < 12; ++variant) {
      const Schedule schedule{{pick(1, 6), pick(1, 4) * kPanelWidth, variant % 2 == 0, pick(0, 32)},
                              pick(1, 45),
                              pick(1, 6) * kPanelWidth,
                              pick(1, 4) * kBlockDepth,
                              variant / 2 % 2 == 0,
                              static_cast<Split>(variant / 4)};
      ASSERT_TRUE(same_bits(operands.multiply(kernels_, schedule, three), c));
    }
  }
}

TEST_P(Gemms, TallTasksAreHandedOutInPiecesThatShareAPackedB) {
  ThreadPool three(3);
  const Operands operands(random_, 260, 77, 64);
  const Floats expected = operands.expected();
  for (const Split split : {Split::kRows, Split::kColumns, Split::kNone}) {
    const Schedule schedule{{6, kPanelWidth, false, 8}, 150, 48, 64, true, split};
    EXPECT_TRUE(close_to(operands.multiply(kernels_, schedule, three), expected, 5e-6));
  }
}

TEST(GemmSchedules, DefaultsAreWellFormedForAnyShape) {
  const int sizes[] = {1, 5, 16, 33, 1000, 70000, 1 << 30};
  for (const int m : sizes) {
    for (const int n : sizes) {
      for (const int k : sizes) {
        if (1.0 * m * n > 1e11 || 1.0 * m * k > 1e11 || 1.0 * n * k > 1e11) continue;
        for (const int threads : {1, 2, 7, 64}) {
          const Schedule s = default_gemm_schedule(m, n, k, threads);
          ASSERT_TRUE(s.block_rows > 0 && s.block_columns > 0 && s.block_depth > 0);
          ASSERT_TRUE(s.block_columns % kPanelWidth == 0 && s.block_depth % kBlockDepth == 0);
          ASSERT_LE(scratch_bytes(s), 16U << 20);
        }
      }
    }
  }
}

TEST(Matmul, MultipliesAndHandlesEmptySizes) {
  const Floats a{1, 2, 3, 4, 5, 6};
  Floats out(4, kGemmGuard);
  matmul({a.data(), 2, 3}, {a.data(), 3, 2}, {out.data(), 2, 2});
  EXPECT_EQ(out, (Floats{22, 28, 49, 64}));
  matmul({nullptr, 2, 0}, {nullptr, 0, 2}, {out.data(), 2, 2});
  EXPECT_EQ(out, Floats(4, 0));
  EXPECT_NO_THROW(matmul({nullptr, 0, 3}, {a.data(), 3, 2}, {nullptr, 0, 2}));
}

TEST(Matmul, RefusesShapesThatDisagreeAndOverlap) {
  Floats memory(20);
  float* p = memory.data();
  EXPECT_TRUE(fails_with([&] { matmul({p, 2, 3}, {p, 2, 3}, {p + 10, 2, 3}); }, {"a is 2 x 3", "b is 2 x 3"}));
  EXPECT_TRUE(fails_with([&] { matmul({p, 2, 3}, {p, 3, 2}, {p + 10, 3, 2}); }, {"2 x 2", "out is 3 x 2"}));
  EXPECT_TRUE(fails_with([&] { matmul({p, 2, 3}, {p, 3, 2}, {p + 5, 2, 2}); }, {"overlaps"}));
  EXPECT_TRUE(fails_with([&] { matmul({p, 2, 3, 2}, {p, 3, 2}, {p + 10, 2, 2}); }, {"3 columns", "stride of 2"}));
}

}  // namespace
}  // namespace strop::cpu
