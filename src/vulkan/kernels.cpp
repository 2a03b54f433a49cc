#include "vulkan/kernels.h"

#include "base/arithmetic.h"

namespace strop::vulkan {

// The shaders repeat these structs and constants. When one of them changes, change it in src/vulkan/shaders too.
static_assert(sizeof(gpu::Frame) == 88);
static_assert(sizeof(gpu::RowState) == 144);
static_assert(sizeof(gpu::Stretch) == 20);
static_assert(sizeof(gpu::NormArguments) == 104);
static_assert(sizeof(gpu::CombineArguments) == 128);
static_assert(sizeof(gpu::AnglesArguments) == 56);
static_assert(sizeof(gpu::RotateArguments) == 88);
static_assert(sizeof(gpu::SliceArguments) == 72);
static_assert(sizeof(gpu::GatherArguments) == 72);
static_assert(sizeof(gpu::EmbedArguments) == 208);
static_assert(sizeof(gpu::ProductArguments) == 1560);
static_assert(sizeof(gpu::RouteArguments) == 96);
static_assert(sizeof(gpu::SortSlotsArguments) == 72);
static_assert(sizeof(gpu::MixSlotsArguments) == 80);
static_assert(sizeof(gpu::ConvolveArguments) == 96);
static_assert(sizeof(gpu::ScanArguments) == 160);
static_assert(sizeof(gpu::CacheWriteArguments) == 264);
static_assert(sizeof(gpu::AttentionArguments) == 216);
static_assert(sizeof(gpu::ChooseArguments) == 64);
static_assert(sizeof(gpu::Gemm) == 64);
static_assert(sizeof(gpu::SparseProduct) == 72);
static_assert(sizeof(gpu::ReadProbe) == 32);
static_assert(sizeof(gpu::Fp32Probe) == 24);
static_assert(static_cast<int>(Activation::kClampedSwish) == 7 && static_cast<int>(Activation::kClampedLinear) == 8);
static_assert(static_cast<int>(Scaling::kFitted) == 5 && static_cast<int>(Scaling::kSpanAlone) == 6);
static_assert(static_cast<int>(WeightFormat::kF16) == 1 && static_cast<int>(Offsets::kZeroPoints) == 2);
static_assert(static_cast<int>(AttentionPart::Kind::kPattern) == 1 && static_cast<int>(AttentionPart::Kind::kMix) == 2);
static_assert(kSwigluLimit == 7 && kUndoRows == 12 && Scan::kStripColumns == 32 && gpu::kSparseBlockRows == 64);
static_assert(gpu::AttentionArguments::kSplits == 16 && gpu::KvShape::kWidestHead == 1024);
static_assert(gpu::Fp32Probe::kFlopsPerRound == 256 && gpu::KvTables::kSigns == 512);

Dispatch thread_for_each(const Kernel& kernel, const gpu::RowSpan& rows, int columns) {
  return {.kernel = kernel, .groups = {ceil_div(columns, kernel.threads), rows.most, 1}};
}

gpu::Kernels make_kernels() {
  gpu::Kernels kernels{};
  add_row_kernels(kernels);
  add_product_kernels(kernels);
  add_attention_kernels(kernels);
  add_gemm_kernels(kernels);
  return kernels;
}

}  // namespace strop::vulkan
