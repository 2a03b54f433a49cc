// gpu/arguments/products.h
#include "weights.glsl"
#include "expert_tiles.glsl"

struct ProductInput {
  View values;
  NormGroup norm;
  int depth;
  int rotated;
};

struct FusedProjection {
  PackedMatrix matrix;
  PackedMatrix factor;
  Epilogue epilogue;
};

struct Projections {
  int count;
  FusedProjection items[4];
};
