#pragma once

#include <bit>
#include <cstdint>
#include <vector>

#include "base/float16.h"

namespace strop {

/// The rows first, first + step, and so on.
struct RowRun {
  std::int64_t first = 0;
  std::int64_t count = 1;
  std::int64_t step = 1;

  std::int64_t at(std::int64_t index) const { return first + index * step; }
};

/// What holds some rows exactly: a float type, or codes with weight = scale * level(code), and perhaps an offset.
struct Coding {
  enum class Kind : std::uint8_t { kF32, kF16, kBF16, kEven, kIq4, kFp4 };
  /// What a scale's field holds.
  enum class Scales : std::uint8_t {
    kF16,
    kBF16,
    kPowerOfTwo,  ///< the byte that fp4_scale takes
    kSteps,       ///< a signed number of units
  };
  /// What an offset's field holds.
  enum class Offsets : std::uint8_t {
    kNone,
    kAdded,       ///< a float of the scale's type
    kZeroPoints,  ///< an f16 that is taken from the level
    kSteps,       ///< a number of offset units, which are subtracted
  };
  static constexpr int kUnitWeights = 256;
  static constexpr std::int8_t kIq4Levels[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                 1,    13,   25,  38,  53,  69,  89,  113};
  /// Twice the values of E2M1.
  static constexpr std::int8_t kFp4Levels[16] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

  Kind kind = Kind::kF32;
  int bits = 0;    ///< of a code
  int zero = 0;    ///< with even levels, level = code - zero
  int group = 32;  ///< weights with one scale and one offset
  Scales scales = Scales::kF16;
  Offsets offsets = Offsets::kNone;
  /// If set, the code at position p is for input order[p]. Groups run over positions.
  const std::vector<int>* order = nullptr;

  bool is_float() const { return kind <= Kind::kBF16; }
  /// Null for even levels.
  const std::int8_t* levels() const {
    return kind == Kind::kIq4 ? kIq4Levels : kind == Kind::kFp4 ? kFp4Levels : nullptr;
  }
  bool operator==(const Coding&) const = default;
};

/// The scale of Coding::kFp4Levels for an exponent byte of MXFP4: 2^(exponent - 128).
inline float fp4_scale(std::uint8_t exponent) {
  return std::bit_cast<float>(exponent < 2 ? 0x00200000U << exponent : (exponent - 1U) << 23);
}

/// One row in a Coding that is not a float type.
struct CodedRow {
  std::vector<std::uint8_t> codes;
  /// The fields, by group.
  std::vector<std::uint16_t> scales;
  std::vector<std::uint16_t> offsets;
  /// One for each kUnitWeights, where fields count steps.
  std::vector<F16> units;
  std::vector<F16> offset_units;

  void resize(int width, int group) {
    codes.resize(width);
    scales.resize((width - 1) / group + 1);
    offsets.resize(scales.size());
    units.resize((width - 1) / Coding::kUnitWeights + 1);
    offset_units.resize(units.size());
  }
};

/// Gives the values of a tensor that its file does not hold as plain floats in their order. It sees the tensor as rows
/// of `width()` values; a row of a matrix is the weights of one output. Thread-safe.
class RowDecoder {
 public:
  RowDecoder(std::int64_t rows, int width) : rows_(rows), width_(width) {}
  RowDecoder(const RowDecoder&) = delete;
  RowDecoder& operator=(const RowDecoder&) = delete;
  virtual ~RowDecoder() = default;

  std::int64_t rows() const { return rows_; }
  int width() const { return width_; }

  /// Writes the rows one after another.
  virtual void read(RowRun run, float* out) const = 0;
  virtual Coding coding(RowRun /*run*/) const { return {}; }
  /// Fills a CodedRow for each. Only for rows whose coding is not a float type.
  virtual void read_codes(RowRun /*run*/, CodedRow* /*out*/) const {}
  /// Takes the rows' bytes out of resident memory. They stay readable.
  virtual void release(RowRun run) const = 0;

 private:
  std::int64_t rows_;
  int width_;
};

}  // namespace strop
