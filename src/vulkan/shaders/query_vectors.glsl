// kVectors heads in shared memory: first queries as keys are held, and at last their sums of values.
layout(constant_id = 3) const int kMostUnits = 17;

shared vec4 vectors[kVectors * kMostUnits * 2];

#define VECTOR_QUAD(index, quad) vectors[(index) * kMostUnits * 2 + (quad)]
#define VECTOR(index, dimension) VECTOR_QUAD(index, (dimension) >> 2)[(dimension) & 3]
#include "kv_rotation.glsl"

int key_quads(KvShape shape) { return 2 * (units_of(shape.keys[0]) + units_of(shape.keys[1])); }

vec4 query_quad(KvShape shape, Address query, int quad) {
  ivec4 dimensions;
  UNROLL for (int i = 0; i < 4; ++i) dimensions[i] = key_dimension(shape, 4 * quad + i);
  vec4 values;
  UNROLL for (int i = 0; i < 4; ++i) values[i] = float_at(query, max(dimensions[i], 0));
  return mix(values, vec4(0), lessThan(dimensions, ivec4(0)));
}

// Every thread calls these two after a barrier.
void rotate_queries(KvShape shape) {
  ROLLED for (int p = 0; kMayBeCoded && p < 2; ++p) {
    const KvPart kv = key_part(shape, p);
    if (kv.bits < 16) rotate_part(shape, p * units_of(shape.keys[0]) * kUnit, kv.size, false);
  }
}

void rotate_sums_back(KvShape shape) {
  if (kMayBeCoded && shape.values.bits < 16) rotate_part(shape, 0, shape.head_size, true);
}
