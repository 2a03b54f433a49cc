#pragma once

#include "gpu/arguments/products.h"
#include "program/ops.h"

namespace strop::gpu {

/// The constants of weights/kv_codes.h, in device memory.
struct KvTables {
  static constexpr int kSigns = 512;
  float signs[kSigns];
  float levels[3][16];  ///< by half the bits of a code, then by code
};

/// A CachePart within the bytes of one position. Each head has whole units of eight dimensions.
struct KvPart {
  static constexpr int kUnit = 8;

  int size;
  int bits;    ///< for each dimension, and so the bytes of a unit
  int codes;   ///< where the first head's units start: a multiple of 16
  int scales;  ///< where the heads' bf16 scales start, below 16 bits
};

/// A page of a cache holds one position after another.
struct KvShape {
  static constexpr int kWidestHead = 1024;
  static constexpr int kPagePositions = 128;

  int first_entry;  ///< of its pages in RowState::table
  int entry_step;
  int heads;
  int head_size;
  int rope_pairs;
  int unrotated;
  int ring;  ///< positions after which a sliding layer starts over
  std::size_t position_bytes;
  KvPart values;
  KvPart keys[2];
  const KvTables* tables;

  /// Keys and values are floats of one format, in the order and at the size that they came in.
  constexpr bool is_plain() const {
    return values.bits >= 16 && keys[0].bits == values.bits && keys[1].size == 0 && head_size % KvPart::kUnit == 0;
  }
};

struct CacheWriteArguments {
  RowSpan rows;
  KvShape cache;
  Rotation keys;  ///< has pairs only for a plain cache
  View values;
  RotateArguments queries;  ///< likewise, it may rotate these in the same launch
};

struct AttentionArguments {
  /// Blocks that share the keys of one query, when there are few queries and more than Kernels::split_keys keys.
  static constexpr int kSplits = 16;
  /// No more need a block of many threads.
  static constexpr int kFewKeys = 64;
  static constexpr int kNoLimit = 1 << 30;

  RowSpan rows;
  KvShape cache;
  int heads;
  int segments;   ///< at least as many as the run has
  int most_keys;  ///< likewise, as any of its queries sees
  Flag reads_memory;
  int before;  ///< how far a query sees to each side
  int after;
  float scale;
  const float* relative_bias;
  int bias_size;
  float softcap;
  const float* sinks;
  View queries;
  View output;
  /// Room for head_size + 2 floats for each row, head and split; null to give each query one block.
  float* partials;
};

struct AttentionPartArguments {
  AttentionArguments whole;  ///< its `queries` are the part's input, and its `output` is the part's. It has no partials
  Word<AttentionPart::Kind> kind;
  int keys;  ///< the columns of each head, in scores and patterns
};

}  // namespace strop::gpu
