// Norms and rotates a product's inputs on their way into shared memory. The arguments have `source` and `rotation`,
// and IS_ROTATED says whether the weights are.
#include "norm.glsl"
#include "staging.glsl"

// The quads that this thread stages of one row. If they are rotated, mix_quads has to follow.
void stage_row(int index, Address row, vec2 measures, int first) {
  // A thread's quads lie whole spans apart, so they have the same signs.
  const uint signs = IS_ROTATED ? a.rotation.signs[THREAD >> 3 & 7] : 0;
  ROLLED for (int quad = THREAD; quad < kChunkQuads; quad += kThreads) {
    const int k = first + 4 * quad;
    vec4 x = load_normed(a.source.norm, measures, row, k, a.source.depth);
    const int doublings = IS_ROTATED ? doublings_at(k, a.source.depth) : -1;
    if (doublings >= 0) x = mix_within_quad(x * signed_factors(signs, a.rotation.factors, doublings, k));
    STAGED(index, quad) = x;
  }
}
