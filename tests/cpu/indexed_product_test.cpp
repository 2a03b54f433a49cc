#include <algorithm>
#include <bit>
#include <cmath>

#include "base/buffer.h"
#include "support/numeric.h"
#include "weights/matrix.h"

namespace strop::cpu {
namespace {

using SparseKernels = OnEveryIsa;
STROP_ON_EVERY_ISA(SparseKernels);

TEST_P(SparseKernels, IndexedProductsMatchDoubleSumsAndTouchNoOtherRow) {
  constexpr int kRows = 15;
  ThreadPool pool(1);
  for (const auto& [columns, depth] : {std::pair{16, 1}, {48, 19}, {64, 64}, {96, 33}, {112, 300}, {48, 1100}}) {
    const MatrixLayout layout{WeightFormat::kF32, columns, depth};
    const std::vector<float> weights = random_floats(random_, columns * depth);
    const Buffer packed(layout.bytes());
    pack_matrix({"weights", reinterpret_cast<const std::byte*>(weights.data()), WeightFormat::kF32,
                 static_cast<std::size_t>(depth), 1},
                layout, packed.data(), pool);
    for (const WeightFormat format : {WeightFormat::kF32, WeightFormat::kF16, WeightFormat::kBF16}) {
      std::vector<float> values = random_floats(random_, kRows * depth);
      std::vector<std::uint16_t> halves(values.size());
      std::ranges::transform(values, halves.begin(), [&](float value) {
        return format == WeightFormat::kF16 ? to_f16(value).bits : to_bf16(value).bits;
      });
      const std::byte* input = std::as_bytes(std::span(values)).data();
      if (format != WeightFormat::kF32) {
        input = std::as_bytes(std::span(halves)).data();
        widen(format, input, values.size(), values.data());
      }
      std::vector<RowPair> pairs(kRows + IndexedProduct::kGroupRows);
      const std::vector<float> start = random_floats(random_, kRows * columns);
      std::vector<double> expected(start.begin(), start.end());
      std::vector<float> scratch(IndexedProduct::kGroupRows * depth);
      for (int count = 1; count < kRows; ++count) {
        const RowPair pair = pairs[count - 1] = {static_cast<std::uint32_t>(random_() % kRows), count * 7U % kRows};
        for (int i = 0; i < columns * depth; ++i) {
          expected[pair.output * columns + i / depth] += double{weights[i]} * values[pair.input * depth + i % depth];
        }
        std::vector<float> output = start;
        kernels_.multiply_indexed({input,
                                   format,
                                   {packed.data(), layout.panel_bytes(), kPanelWidth * sizeof(float)},
                                   nullptr,
                                   output.data(),
                                   pairs.data(),
                                   count,
                                   columns,
                                   depth,
                                   scratch.data()});
        ASSERT_TRUE(std::ranges::equal(output, expected, [](double a, double b) { return std::abs(a - b) < 1e-4; }))
            << info(format).name << " " << count << "x" << columns << "x" << depth;
      }
    }
  }
}

TEST_P(SparseKernels, NarrowingToBf16RoundsTiesToEvenAndKeepsNan) {
  const std::vector<std::pair<std::uint32_t, std::uint16_t>> cases{
      {0x3F808000, 0x3F80}, {0x3F818000, 0x3F82}, {0x3F808001, 0x3F81}, {0xBF80FFFF, 0xBF81}, {0x7F7FFFFF, 0x7F80},
      {0xFF800000, 0xFF80}, {0x7F800001, 0x7FC0}, {0xFFFFFFFF, 0xFFFF}, {0x80000000, 0x8000}};
  std::vector<float> values(cases.size());
  std::ranges::transform(cases, values.begin(), [](const auto& item) { return std::bit_cast<float>(item.first); });
  std::vector<BF16> output(values.size());
  kernels_.narrow_bf16(values.data(), static_cast<int>(values.size()), output.data());
  for (std::size_t i = 0; i < cases.size(); ++i) EXPECT_EQ(output[i].bits, cases[i].second) << i;
}

}  // namespace
}  // namespace strop::cpu
