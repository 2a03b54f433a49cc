// What the two product shaders share. All matrices of one launch have the same format.
#include "products.glsl"

struct ProductLaunch {
  RowSpan rows;
  ProductInput source;
  Projections projections;
  ExpertTiles experts;
  RotationConstants rotation;
  int group_panels;         // that a workgroup takes. A gate's two matrices share them, and get at least one each
  int output_holds_factor;  // an earlier launch has put it there, because its matrix has another format
};
ARGUMENTS(ProductLaunch);

#define FORMAT_OF a.projections.items[0].matrix
#include "weight_reader.glsl"

#define PROJECTION(which) a.projections.items[which]

// The rows of a workgroup: neighbours, or slots that share an expert.
struct RowTile {
  Address slots;
  int first;
  int expert;
};

// A tile of experts has at most `height` slots.
RowTile row_tile(int index, int height) {
  if (a.experts.numbers == kNull) return RowTile(kNull, index * height, 0);
  const Address numbers = after_floats(a.experts.numbers, index * (1 + a.experts.tile_slots));
  return RowTile(numbers + 4ul, 0, ReadInts(numbers).at[0]);
}

// Negative if there is none.
int output_row(RowTile tile, int index) {
  index += tile.first;
  if (tile.slots == kNull) return index < count_rows(a.rows) ? index : -1;
  if (index >= a.experts.tile_slots) return -1;
  return ReadInts(tile.slots).at[index];
}

Address input_row(int row) { return row_of(a.source.values, row / a.experts.slots_for_each_input); }

bool is_gated(int which) { return PROJECTION(which).factor.data != kNull; }

// The columns of a workgroup: some panels of one projection.
struct ColumnTile {
  int which;
  int first_panel;
  int panels;  // of each matrix
};

ColumnTile column_tile(int index) {
  ROLLED for (int which = 0;; ++which) {
    const int panels = is_gated(which) ? max(a.group_panels >> 1, 1) : a.group_panels;
    const int tiles = (panels_of(PROJECTION(which).matrix.columns) + panels - 1) >> findMSB(panels);
    if (index < tiles) return ColumnTile(which, index * panels, panels);
    index -= tiles;
  }
}

// `index` counts the tile's panels, and then a factor's. One past the matrix's end repeats its last.
Address panel_of(ColumnTile tile, int expert, int index) {
  const Address data = index < tile.panels ? PROJECTION(tile.which).matrix.data : PROJECTION(tile.which).factor.data;
  const int panels = panels_of(PROJECTION(tile.which).matrix.columns);
  return panel_at(data, expert * panels + min(tile.first_panel + (index & tile.panels - 1), panels - 1));
}

void finish_product(int which, int expert, int row, int column, float value, float factor) {
  const int columns = PROJECTION(which).matrix.columns;
  if (column >= columns) return;
  if (a.output_holds_factor != 0) factor = element(PROJECTION(which).epilogue.result, row, column);
  finish(PROJECTION(which).epilogue, row, column, expert * columns, value, factor);
}
