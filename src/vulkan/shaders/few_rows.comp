#version 460
// A workgroup for each tile of rows and each few panels. Four threads span a panel's width. They are a slice, and each
// panel has a team of slices that share out its depth. The tiles of a panel are neighbours in the grid, so all but one
// find it in the cache.
#include "kernel.glsl"

layout(constant_id = 2) const int kRows = 1;
layout(constant_id = 3) const int kBits = 0;
layout(constant_id = 4) const int kFloatFormat = 0;  // counts if there are no bits
layout(constant_id = 5) const bool kHasTable = false;
layout(constant_id = 6) const bool kRotated = false;
layout(constant_id = 7) const bool kHasFields = false;
layout(constant_id = 8) const bool kHasOffsets = false;
#define BITS kBits
#define FLOAT_FORMAT kFloatFormat
#define HAS_TABLE kHasTable
#define HAS_FIELDS kHasFields
#define HAS_OFFSETS kHasOffsets
#define IS_ROTATED kRotated
#include "product_launch.glsl"
#include "stage_inputs.glsl"

const int kSlices = 32;

shared vec2 row_measures[kRows];

vec4 sums[kRows];

// At each step a thread takes a block of integers, or eight inputs' floats: about 64 bytes either way.
const int kStepDepth = kBits == 0 ? 8 : kBlockDepth;

// The block's planes, or the inputs' floats.
uvec4 words[8];
StoredScales stored_scales;

void load_step(Address panel, BlockPlaces places, int k, int quad) {
  if (kBits == 0) {
    UNROLL for (int i = 0; i < 8; ++i) words[i] = load_floats(panel, k + i, quad);
    return;
  }
  const Address span = span_at(panel, k >> 5);
  UNROLL for (int i = 0; i < 8; ++i) {
    words[i] = uvec4(0);
    if (i < kBits) words[i] = plane_at(after_bytes(span, places.codes), i, quad);
  }
  stored_scales = load_scales(span, places, quad);
}

void add_floats(int first_quad) {
  UNROLL for (int group = 0; group < 2; ++group) {
    UNROLL for (int r = 0; r < kRows; ++r) {
      const vec4 x = STAGED(r, first_quad + group);
      UNROLL for (int i = 0; i < 4; ++i) sums[r] = fma(decode_floats(words[4 * group + i]), vec4(x[i]), sums[r]);
    }
  }
}

// Half a block's levels are summed first, and scaled once.
void add_integers(BlockPlaces places, int first_quad) {
  Scales scales;
  ROLLED for (int block_half = 0; block_half < 2; ++block_half) {
    if (block_half == 0 || (kHasFields && second_half_bit() != 0))
      scales = decode_scales(stored_scales, places, block_half);
    vec4 products[kRows];
    vec4 totals[kRows];
    UNROLL for (int r = 0; r < kRows; ++r) products[r] = totals[r] = vec4(0);
    UNROLL for (int group = 0; group < 4; ++group) {
      // Registers need constant indices.
      const uvec4 low = block_half == 0 ? words[low_plane(0, group)] : words[low_plane(1, group)];
      const uvec4 high = block_half == 0 ? words[high_plane(0)] : words[high_plane(1)];
      const mat4 levels = levels_of(decode_codes(low, high, block_half, group));
      UNROLL for (int r = 0; r < kRows; ++r) {
        const vec4 x = STAGED(r, first_quad + 4 * block_half + group);
        UNROLL for (int i = 0; i < 4; ++i) products[r] = fma(levels[i], vec4(x[i]), products[r]);
        totals[r] += x;
      }
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      sums[r] = fma(products[r], scales.scale, sums[r]);
      if (HAS_OFFSETS) sums[r] += scales.offset * ((totals[r].x + totals[r].y) + (totals[r].z + totals[r].w));
    }
  }
}

// Every thread calls it. It waits until the last chunk has been used, and ends in a barrier.
void stage_chunk(RowTile tile, int rows, int first) {
  ROLLED for (int r = 0; r < rows && first == 0 && a.source.norm.gain != kNull; ++r) {
    const vec2 measures = measure_row(a.source.norm, input_row(output_row(tile, r)));
    if (THREAD == 0) row_measures[r] = measures;
  }
  barrier();
  ROLLED for (int r = 0; r < rows; ++r) stage_row(r, input_row(output_row(tile, r)), row_measures[r], first);
  barrier();
  if (kRotated) mix_quads(rows, first, a.source.depth);
}

float sum_of_team(int r, int first_slice, int team, int column) {
  float sum = 0;
  ROLLED for (int slice = first_slice; slice < first_slice + team; slice += 4) {
    UNROLL for (int i = 0; i < 4; ++i) sum += staged[r * kThreads + 4 * (slice + i) + (column >> 2)][column & 3];
  }
  return sum;
}

void run() {
  const RowTile tile = row_tile(GROUP.x, kRows);
  int rows = 0;
  UNROLL for (int r = 0; r < kRows; ++r) rows += output_row(tile, r) >= 0 ? 1 : 0;
  if (rows == 0) return;
  const ColumnTile columns = column_tile(GROUP.y);
  const bool gated = is_gated(columns.which);

  load_tables();
  const int quad = THREAD & 3;
  const int team = kSlices >> (findMSB(columns.panels) + int(gated));
  const int slice = (THREAD >> 2) & (team - 1);
  const Address panel = panel_of(columns, tile.expert, THREAD >> 2 >> findMSB(team));
  // A team is a multiple of a span's blocks, so a slice always has the same one of them.
  const BlockPlaces places = places_of(slice & 7);
  const BlockPlaces first_places = places_of(0);
  // The sums of rows that the tile lacks come from whatever shared memory holds, and are dropped.
  UNROLL for (int r = 0; r < kRows; ++r) sums[r] = vec4(0);
  ROLLED for (int first = 0; first < a.source.depth; first += team * kStepDepth) {
    const int k = first + slice * kStepDepth;
    const bool has_work = k < a.source.depth;
    // The weights are on their way while the inputs are prepared. A branch here would make the thread wait for them.
    load_step(panel, has_work ? places : first_places, has_work ? k : 0, quad);
    if ((first & kChunk - 1) == 0) stage_chunk(tile, rows, first);
    if (has_work && kBits == 0) add_floats((k & kChunk - 1) >> 2);
    if (has_work && kBits != 0) add_integers(places, (k & kChunk - 1) >> 2);
  }

  barrier();
  UNROLL for (int r = 0; r < kRows; ++r) staged[r * kThreads + THREAD] = sums[r];
  barrier();
  const int width = columns.panels * kPanelWidth;
  ROLLED for (int index = THREAD; index < rows * width; index += kThreads) {
    const int r = index >> findMSB(width), column = index & width - 1;
    const int first_slice = column / kPanelWidth * team;
    const float value = sum_of_team(r, first_slice, team, column % kPanelWidth);
    float factor = 1;
    if (gated) factor = sum_of_team(r, kSlices / 2 + first_slice, team, column % kPanelWidth);
    const int first_column = columns.first_panel * kPanelWidth;
    finish_product(columns.which, tile.expert, output_row(tile, r), first_column + column, value, factor);
  }
}
