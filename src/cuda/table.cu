#include "cuda/gemm_tilings.h"
#include "cuda/launchers.h"

namespace strop::cuda {

const Kernels& kernel_table() {
  static const Kernels table{
      .adopt = adopt_matrix,
      .embed = launch_embed,
      .norm = launch_norm,
      .combine = launch_combine,
      .angles = launch_angles,
      .rotate = launch_rotate,
      .slice = launch_slice,
      .gather = launch_gather,
      .can_fuse_norm = can_fuse_norm,
      .most_tile_rows = most_tile_rows,
      .few_rows = launch_few_rows,
      .many_rows_needs = many_rows_needs,
      .many_rows = launch_many_rows,
      .route = launch_route,
      .sort_slots = launch_sort_slots,
      .mix_slots = launch_mix_slots,
      .convolve = launch_convolve,
      .scan = launch_scan,
      .cache_write = launch_cache_write,
      .attention = launch_attention,
      .split_keys = kSplitKeys,
      .attention_part = launch_attention_part,
      .choose = launch_choose,
      .advance = launch_advance,
      .gemm_tilings = kGemmTilings,
      .gemm = launch_gemm,
      .gemm_hash = kernel_hash,
      .sparse_product = launch_sparse_product,
      .read_probe = launch_read_probe,
      .fp32_probe = launch_fp32_probe,
  };
  return table;
}

}  // namespace strop::cuda
