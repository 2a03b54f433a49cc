// gpu/arguments/weight_ops.h, and how its matrices are read. A thread reads a *quad* of four columns of a panel, a
// *group* of four inputs at a time, as a mat4 that the inputs multiply. Four neighbours so read 64 bytes in a row.
#include "row_ops.glsl"

const int kPanelWidth = 16, kBlockDepth = 32, kBlockGroups = 8, kPlaneBytes = 64, kSpanBlocks = 8, kSpanDepth = 256;

struct IntegerFormat {
  int bits;
  int zero;
  int has_table;
  int rotated;
  int scaling;
  int offsets;
  int scale_shift;
  int field_bits;
  int fields_at;
  int floats_bytes;
  int span_bytes;
  int codes_at[kSpanBlocks];
  int levels[8];
  int fitted_scales[4];
};

struct PackedMatrix {
  Address data;
  int panel_bytes;
  int format;
  int columns;
  int depth;
  float scale;
  IntegerFormat integers;
};

// weights/rotation.h
struct RotationConstants {
  uint signs[kSpanBlocks];
  float factors[4];
};

// weights/format.h
const int kF32 = 0, kF16 = 1;
const int kBF16Scales = 1, kPowerOfTwo = 2, kSigned = 3, kFitted = 5;
const int kNoOffsets = 0, kZeroPoints = 2;
