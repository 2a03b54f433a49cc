#version 460
// One third of an attention, for the taps of scores and patterns, with a workgroup for each head and row.
#include "attention.glsl"
#include "reduce.glsl"

struct AttentionPartArguments {
  AttentionArguments op;
  int kind;
  int keys;
};
ARGUMENTS(AttentionPartArguments);

#include "kv_reader.glsl"
const int kVectors = 1;
#include "query_vectors.glsl"

// AttentionPart::Kind
const int kScores = 0, kPattern = 1;

DEFINE_REDUCTION(largest_of_all, float, max)

#define HEAD GROUP.x

int kv_head() { return HEAD / (a.op.heads / a.op.cache.heads); }
Address position_of(int key) { return position_in(a.op.cache, cache_seen(a.op, ROW), key); }
float given(int key) { return element(a.op.queries, ROW, HEAD * a.keys + key); }

float product_with(Address position) {
  float product = 0;
  int quad = 0;
  ROLLED for (int p = 0; p < 2; ++p) {
    const KvPart kv = key_part(a.op.cache, p);
    float sum = 0;
    ROLLED for (int unit = 0; unit < units_of(kv); ++unit, quad += 2) {
      const mat2x4 key = read_unit(kv, position, kv_head(), unit);
      sum += dot(key[0], VECTOR_QUAD(0, quad)) + dot(key[1], VECTOR_QUAD(0, quad + 1));
    }
    if (kv.size != 0) product += sum * read_scale(kv, position, kv_head());
  }
  return product;
}

void write_scores(ivec2 seen) {
  const Address query = after_floats(row_of(a.op.queries, ROW), HEAD * a.op.cache.head_size);
  for (int quad = THREAD; quad < key_quads(a.op.cache); quad += kThreads)
    VECTOR_QUAD(0, quad) = query_quad(a.op.cache, query, quad);
  barrier();
  rotate_queries(a.op.cache);
  ROLLED for (int key = THREAD; key < a.keys; key += kThreads) {
    uint bits = kSignBit | kInfinityBits;
    if (key >= seen.x && key < seen.y) {
      const int distance = key - STATE(a.op.rows, ROW).position;
      bits = floatBitsToUint(score_of_product(a.op, product_with(position_of(key)), HEAD, distance));
    }
    Words(row_of(a.op.result, ROW)).at[HEAD * a.keys + key] = bits;
  }
}

// An edit may have set a score to minus infinity.
float score_at(int key) {
  const uint bits = ReadWords(row_of(a.op.queries, ROW)).at[HEAD * a.keys + key];
  return bits == (kSignBit | kInfinityBits) ? kNoScore : uintBitsToFloat(bits);
}

float weight_at(int key, float best) { return score_at(key) <= kNoScore ? 0 : bounded_exp(score_at(key) - best); }

void write_pattern(ivec2 seen) {
  float best = kNoScore;
  for (int key = seen.x + THREAD; key < seen.y; key += kThreads) best = max(best, score_at(key));
  best = largest_of_all(best);
  float total = 0;
  for (int key = seen.x + THREAD; key < seen.y; key += kThreads) total += weight_at(key, best);
  total = total_with_sink(a.op, HEAD, best, sum_of_all(total));
  for (int key = THREAD; key < a.keys; key += kThreads) {
    float weight = 0;
    if (key >= seen.x && key < seen.y && total != 0) weight = weight_at(key, best) / total;
    set_element(a.op.result, ROW, HEAD * a.keys + key, weight);
  }
}

// A thread for each unit.
void write_mix(ivec2 seen) {
  const KvPart kv = a.op.cache.values;
  if (THREAD < units_of(kv)) {
    mat2x4 sum = mat2x4(0);
    ROLLED for (int key = seen.x; key < seen.y; ++key) {
      const Address position = position_of(key);
      sum += read_unit(kv, position, kv_head(), THREAD) * (given(key) * read_scale(kv, position, kv_head()));
    }
    VECTOR_QUAD(0, 2 * THREAD) = sum[0];
    VECTOR_QUAD(0, 2 * THREAD + 1) = sum[1];
  }
  barrier();
  rotate_sums_back(a.op.cache);
  for (int i = THREAD; i < kv.size; i += kThreads) set_element(a.op.result, ROW, HEAD * kv.size + i, VECTOR(0, i));
}

void run() {
  if (ROW >= count_rows(a.op.rows)) return;
  load_kv_levels(a.op.cache);
  barrier();
  const ivec2 seen = keys_seen(a.op, ROW);
  if (a.kind == kScores) {
    write_scores(seen);
  } else if (a.kind == kPattern) {
    write_pattern(seen);
  } else {
    write_mix(seen);
  }
}
