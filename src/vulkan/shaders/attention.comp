#version 460
// A workgroup has a tile of queries that share a KV head and a sequence, and keeps a running softmax over tiles of
// keys, so each key and value is read once for all of them. In a tile each thread scores one key. Then each mixes one
// unit of the values for four queries, from every so many positions.
//
// The grid is tiles of queries, KV heads, and then either splits of the keys or the sequences that a tile touches.
#include "attention.glsl"

ARGUMENTS(AttentionLaunch);

#include "kv_reader.glsl"
layout(constant_id = 4) const int kQuads = 1;  // of queries
const int kVectors = 4 * kQuads;
#include "query_vectors.glsl"

// A few queries leave a thread little to do but wait for memory, so it asks for more at once.
const int kInFlight = kCommonBits == 0 ? 1 : 4 / kQuads;
const int kScoreParts = 8;

// By quad and key. In the end, two for each thread.
shared vec4 weights[(kQuads < 2 ? 2 : kQuads) * kThreads];
shared float value_scales[kThreads];
shared vec4 part_bests[kQuads * kScoreParts];
shared vec4 bests[kQuads];
shared vec4 shrinks[kQuads];
shared vec4 totals[kQuads];
// The row, the head, the first key and the end. A query that is not this workgroup's sees no key.
shared ivec4 tile_queries[kVectors];
shared int query_positions[kVectors];

vec4 scores[kQuads];

void find_queries(int first_row) {
  const int group = a.op.heads / a.op.cache.heads;
  const int index = GROUP.x * kVectors + THREAD;
  const int row = index / a.row_pitch;
  ivec4 query = ivec4(first_row, GROUP.y * group, 0, 0);
  if (row < count_rows(a.op.rows) && index % a.row_pitch < group) {
    const int segment = STATE(a.op.rows, first_row).segment + (a.op.partials == kNull ? GROUP.z : 0);
    if (STATE(a.op.rows, row).segment == segment)
      query = ivec4(row, query.y + index % a.row_pitch, keys_seen(a.op, row));
  }
  tile_queries[THREAD] = query;
  query_positions[THREAD] = STATE(a.op.rows, query.x).position;
}

void add_products(KvPart kv, int first_quad, Address position) {
  const int units = units_of(kv);
  vec4 products[kQuads];
  UNROLL for (int q = 0; q < kQuads; ++q) products[q] = vec4(0);
  ROLLED for (int first_unit = 0; first_unit < units; first_unit += kInFlight) {
    // A unit past the end repeats the last and counts for nothing, so that no branch keeps the loads apart.
    mat2x4 key[kInFlight];
    UNROLL for (int u = 0; u < kInFlight; ++u)
      key[u] = read_unit(kv, position, GROUP.y, min(first_unit + u, units - 1));
    // Unrolled, this would make a compiler hold every query in registers.
    ROLLED for (int side = 0; side < 2; ++side) {
      UNROLL for (int u = 0; u < kInFlight; ++u) {
        const vec4 own = u != 0 && first_unit + u >= units ? vec4(0) : side == 0 ? key[u][0] : key[u][1];
        const int quad = first_quad + 2 * min(first_unit + u, units - 1) + side;
        UNROLL for (int i = 0; i < kVectors; ++i) {
          const vec4 query = VECTOR_QUAD(i, quad);
          UNROLL for (int d = 0; d < 4; ++d) products[i / 4][i % 4] = fma(own[d], query[d], products[i / 4][i % 4]);
        }
      }
    }
  }
  const float scale = read_scale(kv, position, GROUP.y);
  UNROLL for (int q = 0; q < kQuads; ++q) scores[q] += products[q] * scale;
}

// Leaves the scores of the thread's key in `weights`.
void score_key(Address cache, int key, int end) {
  const Address position = position_in(a.op.cache, cache, min(key, end - 1));
  UNROLL for (int q = 0; q < kQuads; ++q) scores[q] = vec4(0);
  ROLLED for (int p = 0; p < 2; ++p) {
    const KvPart kv = key_part(a.op.cache, p);
    if (kv.size != 0) add_products(kv, 2 * p * units_of(a.op.cache.keys[0]), position);
  }
  if (kMayBeCoded) value_scales[THREAD] = read_scale(a.op.cache.values, position, GROUP.y);
  UNROLL for (int q = 0; q < kQuads; ++q) weights[q * kThreads + THREAD] = scores[q];
  ROLLED for (int q = 0; q < kQuads; ++q) {
    vec4 own = weights[q * kThreads + THREAD];
    UNROLL for (int i = 0; i < 4; ++i) {
      const ivec4 query = tile_queries[4 * q + i];
      const bool is_seen = key < end && key >= query.z && key < query.w;
      own[i] = is_seen ? score_of_product(a.op, own[i], query.y, key - query_positions[4 * q + i]) : kNoScore;
    }
    weights[q * kThreads + THREAD] = own;
  }
}

// Of scores against the best so far.
vec4 weights_of(vec4 own, vec4 best) {
  vec4 result;
  UNROLL for (int i = 0; i < 4; ++i) result[i] = own[i] <= kNoScore ? 0 : bounded_exp(own[i] - best[i]);
  return result;
}

// Every thread calls it after a barrier, and it ends in one.
void turn_scores_into_weights() {
  if (THREAD < kQuads * kScoreParts) {
    vec4 best = vec4(kNoScore);
    for (int key = THREAD % kScoreParts; key < kThreads; key += kScoreParts)
      best = max(best, weights[THREAD / kScoreParts * kThreads + key]);
    part_bests[THREAD] = best;
  }
  barrier();
  if (THREAD < kQuads) {
    vec4 best = bests[THREAD];
    ROLLED for (int i = 0; i < kScoreParts; ++i) best = max(best, part_bests[THREAD * kScoreParts + i]);
    shrinks[THREAD] = weights_of(bests[THREAD], best);
    bests[THREAD] = best;
  }
  barrier();
  ROLLED for (int q = 0; q < kQuads; ++q)
    weights[q * kThreads + THREAD] = weights_of(weights[q * kThreads + THREAD], bests[q]);
  barrier();
}

void write_results(bool is_split) {
  const int size = a.op.cache.head_size;
  for (int task = THREAD; task < kVectors * size; task += kThreads) {
    const int index = task / size, dimension = task % size;
    const ivec4 query = tile_queries[index];
    if (query.w == 0) continue;
    const float best = bests[index >> 2][index & 3], total = totals[index >> 2][index & 3];
    const float sum = VECTOR(index, dimension);
    if (is_split) {
      Floats partial = Floats(partial_of(a.op, query.x, query.y, GROUP.z));
      partial.at[dimension] = sum;
      if (dimension == 0) {
        partial.at[size] = best;
        partial.at[size + 1] = total;
      }
    } else {
      set_element(a.op.result, query.x, query.y * size + dimension, sum / total_with_sink(a.op, query.y, best, total));
    }
  }
}

void run() {
  const int first_row = GROUP.x * kVectors / a.row_pitch;
  if (first_row >= count_rows(a.op.rows)) return;
  if (THREAD < kVectors) find_queries(first_row);
  if (THREAD < kQuads) bests[THREAD] = vec4(kNoScore);
  load_kv_levels(a.op.cache);
  barrier();
  int start = 0x7FFFFFFF, end = 0, own_row = 0;
  ROLLED for (int i = 0; i < kVectors; ++i) {
    const ivec4 query = tile_queries[i];
    if (query.w == 0) continue;
    start = min(start, query.z);
    end = max(end, query.w);
    own_row = query.x;
  }
  bool is_split = false;
  if (a.op.partials != kNull && start < end) {
    const int share = keys_for_each_split(end - start, a.split_keys);
    is_split = share < end - start;
    start += GROUP.z * share;
    end = min(end, start + share);
  }
  if (start >= end) return;

  const int quads = key_quads(a.op.cache);
  for (int task = THREAD; task < kVectors * quads; task += kThreads) {
    const ivec4 query = tile_queries[task / quads];
    const Address source = after_floats(row_of(a.op.queries, query.x), query.y * a.op.cache.head_size);
    VECTOR_QUAD(task / quads, task % quads) = query_quad(a.op.cache, source, task % quads);
  }
  barrier();
  rotate_queries(a.op.cache);

  const Address cache = cache_seen(a.op, own_row);
  const int units = units_of(a.op.cache.values);
  const int lanes = units * kQuads;
  const int slices = kThreads / lanes;
  const int slice = THREAD / lanes;
  const int own_quad = THREAD % lanes / units;
  const int own_unit = THREAD % units;
  mat2x4 mixed[4];
  UNROLL for (int i = 0; i < 4; ++i) mixed[i] = mat2x4(0);
  vec4 total = vec4(0);
  ROLLED for (int first = start; first < end; first += kThreads) {
    score_key(cache, first + THREAD, end);
    barrier();
    turn_scores_into_weights();
    const vec4 shrink = shrinks[own_quad];
    UNROLL for (int i = 0; i < 4; ++i) mixed[i] *= shrink[i];
    total *= shrink;
    const int count = slice < slices ? min(kThreads, end - first) : 0;
    ROLLED for (int first_key = slice; first_key < count; first_key += kInFlight * slices) {
      UNROLL for (int k = 0; k < kInFlight; ++k) {
        const bool counts = k == 0 || first_key + k * slices < count;
        const int key = counts ? first_key + k * slices : first_key;
        const mat2x4 value =
            read_unit(a.op.cache.values, position_in(a.op.cache, cache, first + key), GROUP.y, own_unit);
        vec4 weight = weights[own_quad * kThreads + key] * float(counts);
        total += weight;
        if (kMayBeCoded) weight *= value_scales[key];
        UNROLL for (int i = 0; i < 4; ++i) mixed[i] += value * weight[i];
      }
    }
    barrier();
  }

  // The slices' sums for each of a quad's queries in turn, and then their totals.
  ROLLED for (int i = 0; i <= 4; ++i) {
    weights[THREAD] = mixed[0][0];
    weights[kThreads + THREAD] = mixed[0][1];
    UNROLL for (int later = 1; later < 4; ++later) mixed[later - 1] = mixed[later];
    mixed[3][0] = total;
    barrier();
    if (slice == 0) {
      mat2x4 sum = mat2x4(0);
      for (int other = THREAD; other < slices * lanes; other += lanes)
        sum += mat2x4(weights[other], weights[kThreads + other]);
      if (i < 4) {
        VECTOR_QUAD(4 * own_quad + i, 2 * own_unit) = sum[0];
        VECTOR_QUAD(4 * own_quad + i, 2 * own_unit + 1) = sum[1];
      } else if (own_unit == 0) {
        totals[own_quad] = sum[0];
      }
    }
    barrier();
  }
  rotate_sums_back(a.op.cache);
  write_results(is_split);
}
