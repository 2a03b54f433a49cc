#pragma once

#include <cstddef>
#include <cstdint>

#include "program/activation.h"
#include "weights/format.h"

// Kernel sources are compiled with ISA flags, so this header holds plain data only: an inline function could be
// merged by the linker into code that runs on any CPU.
namespace strop::cpu {

/// Where a product's weights lie. Packed matrices, KV cache pages and row-major matrices all fit this.
struct Panels {
  const std::byte* data;     ///< floats may be unaligned
  std::size_t panel_stride;  ///< bytes from one run of 16 columns to the next
  std::size_t depth_stride;  ///< bytes from one input to the next; unused by the integer formats
  /// Floats only: each column lies by itself, a sixteenth of `panel_stride` after the last, and not side by side.
  bool by_columns = false;
};

/// output[rows, columns] = (accumulate ? output : 0) + input[rows, depth] x weights[depth, columns]
///
/// Each output is summed along the depth in order, on top of its starting value. So its bits depend on no tiling, on
/// no other row, and not on how the depth is cut into calls (at multiples of 256, for the integer formats).
/// Weights in f32 or by columns take any number of columns; the others take whole panels.
struct Product {
  const std::byte* input;    ///< rows from InputKernels::encode; plain floats for the float formats
  std::size_t input_stride;  ///< in bytes
  Panels weights;
  float* output;
  std::size_t output_stride;  ///< in floats
  int rows;
  int columns;
  int depth;  ///< at least 1
  bool accumulate;
  const FormatInfo* format = nullptr;  ///< of integer weights, for formats share kernels
};

/// The outputs that are held in registers at once. A kernel table takes the nearest shape that it has.
struct Tile {
  int rows;
  int columns;
  bool columns_outer;  ///< keep a strip of weights in cache and stream the rows past it, or the other way round
  int prefetch;        ///< how many inputs ahead weights are asked for, or behind if negative; 0 if they are in cache
};

/// One row reads integer weights in this many runs of panels at once. They share the tile's `prefetch`.
inline constexpr int kWeightStreams = 4;

/// With `scratch`, weights are first unpacked into it, which pays off over many rows.
/// It is 64-byte aligned and holds 4 x depth x columns bytes, both rounded up to whole spans and panels.
/// Unless the tile has columns outermost, float weights are left there as f32 panels of the product's depth.
using Multiply = void (*)(const Product& product, Tile tile, std::byte* scratch);

struct RowPair {
  std::uint32_t input;
  std::uint32_t output;
};

/// For each pair: output[pair.output] += input[pair.input] x weights[depth, columns], summed as in a Product.
/// No two pairs have the same output.
struct IndexedProduct {
  /// No kernel holds more rows than this at once.
  static constexpr int kGroupRows = 16;

  const std::byte* input;  ///< dense rows of `depth` values
  WeightFormat input_format;
  Panels weights;        ///< f32, from pack_matrix
  const float* start;    ///< if not null, each sum starts from this row and not from the output
  float* output;         ///< dense rows of `columns` values
  const RowPair* pairs;  ///< followed by kGroupRows more, whose rows are only prefetched
  int count;
  int columns;  ///< whole panels
  int depth;
  float* scratch;  ///< for kGroupRows x depth floats
};

struct InputKernels {
  std::size_t block_bytes;  ///< for 32 inputs; the layout is private to a kernel table
  /// Writes whole blocks. A block that holds NaN or infinity leaves no output finite.
  void (*encode)(const float* row, int depth, std::byte* out);
};

/// Rows of floats; absent if `data` is null. A stride of 0 repeats one row.
struct Operand {
  const float* data = nullptr;
  std::size_t stride = 0;
};

/// output = activation(input + bias) * (factor + factor_bias) + addend
struct Combination {
  Operand input;
  const float* bias;
  Activation activation;
  Operand factor;
  const float* factor_bias;
  Operand addend;
  float* output;
  std::size_t output_stride;
  int rows;
  int columns;
};

struct Normalization {
  bool centered;
  float epsilon;
  const float* gain;
  const float* bias;  ///< may be null
  int width;
};

/// What a softmax divided by: the sum of exp(scale * (value - largest)).
struct SoftmaxSum {
  float largest;
  float sum;
};

/// output = bias + the sum of inputs[i] * taps[i], column by column, for each i below `count` in order.
struct Convolution {
  const float* const* inputs;
  const float* taps;
  std::size_t tap_stride;
  int count;
  const float* bias;  ///< may be null
  float* output;
  int columns;
};

/// One token for one head of a scan.
struct ScanRow {
  const float* key;
  const float* value;
  float decay;
  float rate = 1;
  const float* query = nullptr;
  float* output = nullptr;  ///< may be null
  float* added = nullptr;   ///< likewise
};

/// Some columns of a head's matrix S, which has a row for each element of a key. For each of `rows`:
///
///   added = rate * (value - (corrects ? decay * key . S : 0));  S = decay * S + key x added;  output = query . S
///
/// With `added` for a value, a rate of 1 and no correction, a row leaves the same bits in S again.
struct ScanStrip {
  static constexpr int kColumns = 32;

  const float* from;  ///< [key_size][kColumns]
  float* to;          ///< may be `from`
  std::size_t key_size;
  int first_column;  ///< within each row's value, output and `added`
  int columns;       ///< at most kColumns
  bool corrects;
  const ScanRow* rows;
  int count;
};

/// Loops that find the machine's ceilings on one thread.
struct Probes {
  /// Reads `size` bytes, a multiple of 4096 at a 64-byte boundary, prefetching `ahead` bytes. Returns a checksum.
  std::uint64_t (*read)(const std::byte* data, std::size_t size, std::size_t ahead);
  /// These return the operations done, two for each multiply-add. A million rounds take a few milliseconds.
  double (*peak_fp32)(std::int64_t rounds);
  /// Full int8 products summed in int32.
  double (*peak_int8)(std::int64_t rounds);
};

/// The tiles that suit a table's registers. Default schedules and the tuner start from them.
struct TileShapes {
  int float_rows = 6;
  int float_panels = 1;
  int integer_rows = 4;
  int integer_panels = 1;
  /// How far ahead each stream of weights from memory is asked for: floats, codes of eight bits, and smaller codes.
  int float_bytes_ahead = 3072;
  int wide_bytes_ahead = 1536;
  int narrow_bytes_ahead = 1536;
};

struct KvTile;

struct Kernels {
  const char* name;
  InputKernels inputs[kInputTypes];
  Multiply multiply[kWeightFormats];
  /// For a few f32 columns that lie by columns, without `accumulate`. It sums in an order of its own.
  void (*dot_products)(const Product& product);

  void (*combine)(const Combination& combination);
  void (*normalize)(const Normalization& norm, const float* input, float* output);
  /// Rotates one head by `angles`: head_size / 2 cosines, then as many sines.
  void (*rotate)(const float* input, const float* angles, int head_size, float* output);
  void (*convolve)(const Convolution& convolution);
  void (*scan)(const ScanStrip& strip);
  /// In place, of values times a positive scale. Minus infinity gives 0, and changes no other result's bits if it
  /// stands at the end, or at the start in runs of 16.
  SoftmaxSum (*softmax)(float* values, int count, float scale);
  /// These two take at least one value and no NaN. argmax gives the first of equals.
  float (*maximum)(const float* values, int count);
  int (*argmax)(const float* values, int count);
  bool (*all_finite)(const float* values, std::size_t count);
  void (*narrow)(const float* values, int count, F16* output);
  Probes probes;
  void (*multiply_indexed)(const IndexedProduct& product);
  void (*narrow_bf16)(const float* values, int count, BF16* output);
  void (*expand_keys)(const KvTile& tile, float* out);
  void (*expand_values)(const KvTile& tile, float* out);
  TileShapes tiles;
};

/// The table in use: the best that the CPU runs, unless STROP_ISA names one.
const Kernels& kernels();

/// The tables that this CPU runs, from the scalar reference up; null past the last.
const Kernels* supported_kernels(int index);

}  // namespace strop::cpu
