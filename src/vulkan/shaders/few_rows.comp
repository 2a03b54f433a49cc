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
#define BITS kBits
#define FLOAT_FORMAT kFloatFormat
#define HAS_TABLE kHasTable
#define IS_ROTATED kRotated
#include "product_launch.glsl"
#include "stage_inputs.glsl"

const int kSlices = 32;

shared vec2 row_measures[kRows];

vec4 sums[kRows];

void add_float_group(Address panel, int first, int group, int quad) {
  const mat4 weights = float_weights(panel, (first >> 2) + group, quad);
  UNROLL for (int r = 0; r < kRows; ++r) sums[r] += weights * STAGED(r, group);
}

// Half a block's levels are summed first, and scaled once. `block` counts from the start of the chunk.
void add_integer_block(Address panel, int first, int block, int quad) {
  const Address span = span_at(panel, (first >> 5) + block);
  const Address planes = after_bytes(span, FORMAT.codes_at[block & 7]);
  Scales scales;
  ROLLED for (int block_half = 0; block_half < 2; ++block_half) {
    uvec4 codes[4];
    UNROLL for (int group = 0; group < 4; ++group) codes[group] = read_codes(planes, block_half, group, quad);
    if (block_half == 0 || FORMAT.scale_shift < 5) scales = scales_at(span, (block & 7) * kBlockDepth + 16 * block_half, quad);
    vec4 products[kRows];
    vec4 totals[kRows];
    UNROLL for (int r = 0; r < kRows; ++r) products[r] = totals[r] = vec4(0);
    UNROLL for (int group = 0; group < 4; ++group) {
      const mat4 levels = levels_of(codes[group]);
      UNROLL for (int r = 0; r < kRows; ++r) {
        const vec4 x = STAGED(r, block * kBlockGroups + 4 * block_half + group);
        UNROLL for (int i = 0; i < 4; ++i) products[r] = fma(levels[i], vec4(x[i]), products[r]);
        totals[r] += x;
      }
    }
    UNROLL for (int r = 0; r < kRows; ++r) {
      sums[r] = fma(products[r], scales.scale, sums[r]);
      // A format with a table has no offsets: see level_of in weights/span.cpp.
      if (!kHasTable) sums[r] = fma(scales.offset, vec4((totals[r].x + totals[r].y) + (totals[r].z + totals[r].w)), sums[r]);
    }
  }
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
  ROLLED for (int r = 0; r < rows && a.source.norm.gain != kNull; ++r) {
    const vec2 measures = measure_row(a.source.norm, input_row(output_row(tile, r)));
    if (THREAD == 0) row_measures[r] = measures;
  }

  const int quad = THREAD & 3;
  const int team = kSlices >> findMSB(columns.panels) + int(gated);
  const int slice = THREAD >> 2 & team - 1;
  const Address panel = panel_of(columns, tile.expert, THREAD >> 2 >> findMSB(team));
  const int depth = a.source.depth;
  // The sums of rows that the tile lacks come from whatever shared memory holds, and are dropped.
  UNROLL for (int r = 0; r < kRows; ++r) sums[r] = vec4(0);
  ROLLED for (int first = 0; first < depth; first += kChunk) {
    barrier();
    ROLLED for (int r = 0; r < rows; ++r) stage_row(r, input_row(output_row(tile, r)), row_measures[r], first);
    barrier();
    if (kRotated) mix_quads(rows, first, depth);
    const int blocks = ceil_div(min(depth - first, kChunk), kBlockDepth);
    if (kBits == 0) {
      // Two groups at a time keep eight loads in flight.
      ROLLED for (int group = 2 * slice; group < blocks * kBlockGroups; group += 2 * team) {
        add_float_group(panel, first, group, quad);
        add_float_group(panel, first, group + 1, quad);
      }
    } else {
      ROLLED for (int block = slice; block < blocks; block += team) add_integer_block(panel, first, block, quad);
    }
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
    finish_product(columns.which, tile.expert, output_row(tile, r), columns.first_panel * kPanelWidth + column, value, factor);
  }
}
