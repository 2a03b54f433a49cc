#pragma once

#include <span>

#include "gpu/arguments/attention.h"
#include "gpu/arguments/choose.h"
#include "gpu/arguments/experts.h"
#include "gpu/arguments/gemm.h"
#include "gpu/arguments/probes.h"
#include "gpu/arguments/recurrent.h"
#include "gpu/arguments/sparse.h"
#include "gpu/runtime.h"

namespace strop::gpu {

/// Queues one kernel or several, or none if there is nothing to do. It may be captured, so it does not wait.
template <class Arguments>
using Launcher = void (*)(Stream& stream, const Arguments& arguments);

/// What a GPU back end computes. program/ops.h says what each op means.
struct Kernels {
  /// Brings a matrix that has been uploaded into the form that the kernels read, in place, and may wait for the stream.
  /// Null if they read the bytes of weights/format.h.
  void (*adopt)(Stream& stream, PackedMatrix& matrix, int experts);
  Launcher<EmbedArguments> embed;

  Launcher<NormArguments> norm;
  Launcher<CombineArguments> combine;
  Launcher<AnglesArguments> angles;
  Launcher<RotateArguments> rotate;
  Launcher<SliceArguments> slice;
  Launcher<GatherArguments> gather;

  /// Whether products take a norm over rows of that depth. Otherwise it gets a launch of its own.
  bool (*can_fuse_norm)(const Driver& driver, int depth);
  /// How many slots a tile of ExpertTiles may have, from 4 to ProductArguments::kMostTileRows.
  int (*most_tile_rows)(const Driver& driver, int depth);
  /// For up to kFewRows rows, and for experts that many_rows does not take. A row's bits do not depend on how many
  /// there are.
  Launcher<ProductArguments> few_rows;
  /// It is asked with a program's most rows, and must serve for fewer. Null if many_rows needs nothing.
  ProductNeeds (*many_rows_needs)(const Driver& driver, const ProductArguments& arguments, std::size_t expansion_bytes);
  void (*many_rows)(Stream& stream, const ProductArguments& arguments, const ProductRoom& room);
  /// If it is not 0, many_rows takes experts too, in tiles of so many slots, where they have enough slots each.
  int many_rows_slots;

  Launcher<RouteArguments> route;
  Launcher<SortSlotsArguments> sort_slots;
  Launcher<MixSlotsArguments> mix_slots;
  Launcher<ConvolveArguments> convolve;
  Launcher<ScanArguments> scan;

  Launcher<CacheWriteArguments> cache_write;
  Launcher<AttentionArguments> attention;
  /// A few queries get AttentionArguments::partials once they may see more keys than this. From kFewKeys to 4,096.
  int split_keys;
  Launcher<AttentionPartArguments> attention_part;

  Launcher<ChooseArguments> choose;
  /// After `choose`, takes one step of a Chain: each row's best token becomes its input, with the rule that follows.
  Launcher<ChooseArguments> advance;

  /// The largest blocks come first.
  std::span<const GemmTiling> gemm_tilings;
  /// `tiling` is an index into gemm_tilings. With `rows_first`, consecutive blocks go down c instead of across.
  /// Neither changes a bit of c.
  void (*gemm)(Stream& stream, const Gemm& gemm, std::size_t tiling, bool rows_first);
  /// Of the GEMM's sources and their compiler, for tuning files. strop_hash_kernels generates such a function.
  const char* (*gemm_hash)();

  Launcher<SparseProduct> sparse_product;
  Launcher<ReadProbe> read_probe;
  Launcher<Fp32Probe> fp32_probe;
};

}  // namespace strop::gpu
