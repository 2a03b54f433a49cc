// gpu/arguments/attention.h, and weights/kv_codes.h for a workgroup.
#include "row_ops.glsl"

const int kUnit = 8;
const int kPagePositions = 128;
const int kKvSigns = 512;

struct KvPart {
  int size;
  int bits;
  int codes;
  int scales;
};

struct KvShape {
  int first_entry;
  int entry_step;
  int heads;
  int head_size;
  int rope_pairs;
  int unrotated;
  int ring;
  uint64_t position_bytes;
  KvPart values;
  KvPart keys[2];
  Address tables;
};

KvPart key_part(KvShape shape, int index) { return index == 0 ? shape.keys[0] : shape.keys[1]; }
int units_of(KvPart kv) { return ceil_div(kv.size, kUnit); }
int codes_of(KvPart kv, int head) { return kv.codes + head * units_of(kv) * kv.bits; }
float kv_level(KvShape shape, int bits, int code) { return float_at(shape.tables, kKvSigns + bits / 2 * 16 + code); }

Address position_in(KvShape shape, Address table, int position) {
  if (position >= shape.ring) position %= shape.ring;
  const Address page = ReadAddresses(table).at[shape.first_entry + position / kPagePositions * shape.entry_step];
  return after_bytes(page, position % kPagePositions * int(shape.position_bytes));
}

// Keys are held as two parts, each padded to whole units. The first has the rotated pairs from both halves of what
// RoPE covers, and the second the rest. This gives the dimension of a head that lies at `index`, or -1 for padding.
int key_dimension(KvShape shape, int index) {
  const int second = units_of(shape.keys[0]) * kUnit;
  const bool in_first = index < second;
  const int j = in_first ? index : index - second;
  if (j >= (in_first ? shape.keys[0].size : shape.keys[1].size)) return -1;
  const int covered = (shape.head_size - shape.unrotated) / 2;
  const int pairs = shape.keys[1].size != 0 ? shape.rope_pairs : covered;
  return in_first ? (j < pairs ? j : j - pairs + covered) : j + (j < covered - pairs ? pairs : 2 * pairs);
}
