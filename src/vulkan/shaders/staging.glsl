// kRows rows in shared memory, a chunk of their depth at a time, and weights/rotation.h for them.
const int kChunk = 1024;
const int kChunkQuads = kChunk / 4;
// A quad of padding after each block keeps threads that read different blocks on different banks.
const int kStagedQuads = kChunkQuads + kChunkQuads / 8;

shared vec4 staged[kRows * kStagedQuads];

#define STAGED(row, quad) staged[(row) * kStagedQuads + (quad) + ((quad) >> 3)]

// For the block that holds input k: the logarithm of its piece's length in blocks, or -1 if it is not rotated. Pieces
// follow the bits of the count of whole blocks, so the highest bit in which a block differs from it gives the length.
int doublings_at(int k, int depth) {
  const int whole = min((depth - (k & -kSpanDepth)) >> 5, kSpanBlocks);
  const int block = k >> 5 & 7;
  return block < whole ? findMSB(block ^ whole) : -1;
}

vec4 signed_factors(uint block_signs, float factors[4], int doublings, int k) {
  const float factor =
      doublings == 3 ? factors[3] : doublings == 2 ? factors[2] : doublings == 1 ? factors[1] : factors[0];
  const uvec4 sign_bits = (uvec4(block_signs >> (k & 31)) << uvec4(31, 30, 29, 28)) & kSignBit;
  return uintBitsToFloat(floatBitsToUint(factor) ^ sign_bits);
}

vec4 mix_within_quad(vec4 x) {
  x = x.xxzz + vec4(x.y, -x.y, x.w, -x.w);
  return x.xyxy + vec4(x.zw, -x.zw);
}

void mix_pair(inout vec4 low, inout vec4 high) {
  const vec4 sum = low + high;
  high = low - high;
  low = sum;
}

// The steps of the transform that join different quads, two at a time, on a chunk that begins at input `first`. Every
// thread calls it after a barrier, and it ends in one.
void mix_quads(int rows, int first, int depth) {
  ROLLED for (int shift = 0; shift < 6; shift += 2) {
    for (int task = THREAD; task < rows * (kChunkQuads / 4); task += kThreads) {
      const int row = task / (kChunkQuads / 4);
      const int index = task % (kChunkQuads / 4);
      const int quad = (index >> shift << (shift + 2)) | (index & ((1 << shift) - 1));
      vec4 x[4];
      UNROLL for (int i = 0; i < 4; ++i) x[i] = STAGED(row, quad + (i << shift));
      // A piece of 2^d blocks has d + 3 steps between quads.
      const int low_doublings = doublings_at(first + 4 * quad, depth);
      const int high_doublings = doublings_at(first + 4 * (quad + (2 << shift)), depth);
      if (low_doublings >= 0 && shift < low_doublings + 3) mix_pair(x[0], x[1]);
      if (high_doublings >= 0 && shift < high_doublings + 3) mix_pair(x[2], x[3]);
      if (low_doublings >= 0 && shift + 1 < low_doublings + 3) {
        mix_pair(x[0], x[2]);
        mix_pair(x[1], x[3]);
      }
      UNROLL for (int i = 0; i < 4; ++i) STAGED(row, quad + (i << shift)) = x[i];
    }
    barrier();
  }
}
