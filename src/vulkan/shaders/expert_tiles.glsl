// As in gpu/arguments/products.h.
struct ExpertTiles {
  Address numbers;
  int count;
  int tile_slots;
  int slots_for_each_input;
  int inputs_for_each_row;
};
