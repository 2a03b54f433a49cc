#pragma once

#include "cuda/driver.h"
#include "gpu/kernels.h"

// The entries of the table of kernels, which gpu/kernels.h describes. The .cu files define them.
namespace strop::cuda {

constexpr int kSplitKeys = 512;

/// Integer formats keep their bytes. A block of floats is reordered, and bf16 becomes f16 under a scale. That changes
/// no weight that is at least 2^-31 of its matrix's largest. PackedMatrix::scale is the power of two by which a weight
/// as f16, or as two parts of f16, has been multiplied.
void adopt_matrix(Stream& stream, PackedMatrix& matrix, int experts);
bool can_fuse_norm(const Driver& driver, int depth);
int most_tile_rows(const Driver& driver, int depth);
ProductNeeds many_rows_needs(const Driver& driver, const ProductArguments& a, std::size_t expansion_bytes);
void launch_many_rows(Stream& stream, const ProductArguments& a, const ProductRoom& room);
void launch_gemm(Stream& stream, const Gemm& gemm, std::size_t tiling, bool rows_first);

void launch_embed(Stream& stream, const EmbedArguments& a);
void launch_norm(Stream& stream, const NormArguments& a);
void launch_combine(Stream& stream, const CombineArguments& a);
void launch_angles(Stream& stream, const AnglesArguments& a);
void launch_rotate(Stream& stream, const RotateArguments& a);
void launch_slice(Stream& stream, const SliceArguments& a);
void launch_gather(Stream& stream, const GatherArguments& a);
void launch_few_rows(Stream& stream, const ProductArguments& a);
void launch_route(Stream& stream, const RouteArguments& a);
void launch_sort_slots(Stream& stream, const SortSlotsArguments& a);
void launch_mix_slots(Stream& stream, const MixSlotsArguments& a);
void launch_convolve(Stream& stream, const ConvolveArguments& a);
void launch_scan(Stream& stream, const ScanArguments& a);
void launch_cache_write(Stream& stream, const CacheWriteArguments& a);
void launch_attention(Stream& stream, const AttentionArguments& a);
void launch_attention_part(Stream& stream, const AttentionPartArguments& a);
void launch_choose(Stream& stream, const ChooseArguments& a);
void launch_advance(Stream& stream, const ChooseArguments& a);
void launch_sparse_product(Stream& stream, const SparseProduct& product);
void launch_read_probe(Stream& stream, const ReadProbe& probe);
void launch_fp32_probe(Stream& stream, const Fp32Probe& probe);

}  // namespace strop::cuda
