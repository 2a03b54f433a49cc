// What the shaders that read a cache share.
#include "kv_cache.glsl"

struct AttentionArguments {
  RowSpan rows;
  KvShape cache;
  int heads;
  int segments;
  int most_keys;
  int reads_memory;
  int before;
  int after;
  float scale;
  Address relative_bias;
  int bias_size;
  float softcap;
  Address sinks;
  View queries;
  View result;
  Address partials;
};

struct AttentionLaunch {
  AttentionArguments op;
  int row_pitch;   // queries from one row's first to the next one's: more than a group, if a tile keeps to one row
  int split_keys;  // the fewest that a split takes
};

const int kSplits = 16;
// Stands for minus infinity.
const float kNoScore = -3e38;

// The first key that a row sees, and the end.
ivec2 keys_seen(AttentionArguments op, int row) {
  if (op.reads_memory != 0) return ivec2(0, STATE(op.rows, row).memory_length);
  const int position = STATE(op.rows, row).position;
  return ivec2(max(0, position - op.before),
               position + 1 + min(op.after, STATE(op.rows, row).sequence_length - 1 - position));
}

Address cache_seen(AttentionArguments op, int row) {
  return op.reads_memory != 0 ? STATE(op.rows, row).memory_table : STATE(op.rows, row).table;
}

int keys_for_each_split(int keys, int least) { return ceil_div(keys, kSplits * least) * least; }

// The weighted sum of the values, then the best score, then the sum of the weights.
Address partial_of(AttentionArguments op, int row, int head, int split) {
  return after_floats(op.partials, ((row * op.heads + head) * kSplits + split) * (op.cache.head_size + 2));
}

// What the softmax takes for the product of a query and a key that lies `distance` after it.
float score_of_product(AttentionArguments op, float product, int head, int distance) {
  if (op.relative_bias != kNull)
    product +=
        float_at(op.relative_bias, head * op.bias_size + clamp(op.bias_size / 2 + distance, 0, op.bias_size - 1));
  const float score = product * op.scale;
  return op.softcap != 0 ? op.softcap * hyperbolic_tangent(score / op.softcap) : score;
}

float total_with_sink(AttentionArguments op, int head, float best, float total) {
  if (op.sinks == kNull) return total;
  return total + bounded_exp(float_at(op.sinks, head) - best);
}
