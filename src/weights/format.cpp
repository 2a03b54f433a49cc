#include "weights/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <stdexcept>
#include <string>

#include "base/arithmetic.h"

namespace strop {
namespace {

static_assert(std::endian::native == std::endian::little, "checkpoints and packed blocks are little-endian");

// Fitted by Lloyd's method to normal values, which is what rotated weights are, with each block under the best of
// kFittedScales. At six bits one byte shuffle cannot decode a table, so the levels are even.
constexpr std::int8_t kFitted2[16] = {-23, -5, 11, 32};
constexpr std::int8_t kFitted3[16] = {-24, -15, -8, -2, 4, 10, 18, 30};
constexpr std::int8_t kFitted4[] = {-27, -21, -17, -13, -10, -7, -4, -1, 2, 5, 8, 11, 15, 20, 26, 34};
constexpr std::int8_t kFitted5[] = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,   11,  13,  15,  17,  20,  25,
                                    -1, -2, -3, -4, -5, -6, -7, -8, -9, -10, -12, -14, -16, -18, -21, -26};
constexpr std::int8_t kIq4Levels[] = {-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113};
// Twice the values of a 4-bit float.
constexpr std::int8_t kFp4Levels[] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

constexpr int kAffineBits[] = {2, 3, 4, 5, 6, 8};
constexpr int kAffineGroups[] = {32, 64, 128};
constexpr int kAffineStart = static_cast<int>(WeightFormat::kFirstAffine);
static_assert(kAffineStart + 4 * std::size(kAffineBits) * std::size(kAffineGroups) == kWeightFormats);

AffineGroups affine_groups(int index) {
  return {.bits = kAffineBits[index / 12],
          .group = kAffineGroups[index / 4 % 3],
          .scaling = index / 2 % 2 == 0 ? Scaling::kF16 : Scaling::kBF16,
          .offsets = index % 2 == 0 ? Offsets::kAdded : Offsets::kZeroPoints};
}

// Works out where everything lies in a span.
FormatInfo laid_out(FormatInfo format) {
  constexpr int kFloatsBytes = kPanelWidth * sizeof(F16);
  const int kinds = format.offsets == Offsets::kNone ? 1 : 2;
  int used = 0;
  if (format.scaling <= Scaling::kBF16) {
    format.floats_bytes = kinds * kFloatsBytes;
  } else {
    format.fields_at = format.scaling == Scaling::kPowerOfTwo ? 0 : kinds * kFloatsBytes;
    used = format.fields_at + ceil_div(kinds * kSpanDepth / format.scale_depth * format.field_bits, 32) * kPlaneBytes;
  }
  for (int block = 0; block < kSpanBlocks; ++block) {
    if (block * kBlockDepth % format.scale_depth == 0) used += format.floats_bytes;
    format.codes_at[block] = used;
    used += format.bits * kPlaneBytes;
  }
  format.block_bytes = used / kSpanBlocks;
  if (format.stored_name == nullptr) format.stored_name = format.name;
  return format;
}

class FormatTable {
 public:
  FormatTable() {
    add_floats();
    add_rotated();
    add_plain();
    add_gguf();
    add_affine();
  }

  const FormatInfo& operator[](WeightFormat format) const { return rows_[static_cast<int>(format)]; }

 private:
  using enum WeightFormat;

  void add(WeightFormat format, const FormatInfo& row) { rows_[static_cast<int>(format)] = laid_out(row); }

  void add_floats() {
    const auto add_float = [&](WeightFormat format, const char* name, std::size_t block_bytes) {
      rows_[static_cast<int>(format)] = {.name = name, .stored_name = name, .block_bytes = block_bytes};
    };
    add_float(kF32, "f32", sizeof(DenseBlock<float>));
    add_float(kF16, "f16", sizeof(DenseBlock<F16>));
    add_float(kBF16, "bf16", sizeof(DenseBlock<BF16>));
  }

  void add_rotated() {
    add(kQ8, {.name = "q8",
              .stored_name = "r8",
              .input = InputType::kRotatedWide,
              .bits = 8,
              .zero = 128,
              .scale_depth = kSpanDepth,
              .scaling = Scaling::kSpanAlone,
              .field_bits = 0});
    const auto fitted = [](const char* name, const char* stored_name, int bits, const std::int8_t* levels) {
      return FormatInfo{.name = name,
                        .stored_name = stored_name,
                        .input = InputType::kRotatedNarrow,
                        .bits = bits,
                        .levels = levels,
                        .zero = levels == nullptr ? 1 << (bits - 1) : 0,
                        .scaling = Scaling::kFitted,
                        .field_bits = 4};
    };
    add(kQ6, fitted("q6", "r6", 6, nullptr));
    add(kQ5, fitted("q5", "r5", 5, kFitted5));
    add(kQ4, fitted("q4", "r4", 4, kFitted4));
    add(kQ3, fitted("q3", "r3", 3, kFitted3));
    add(kQ2, fitted("q2", "r2", 2, kFitted2));
  }

  void add_plain() {
    const auto plain = [](const char* name, const char* stored_name, int bits, int zero) {
      const InputType input = bits == 8 ? InputType::kFine : InputType::kNarrow;
      return FormatInfo{.name = name, .stored_name = stored_name, .input = input, .bits = bits, .zero = zero};
    };
    add(kQ8_0, plain("q8_0", "q8", 8, 128));
    add(kQ6_0, plain("q6_0", "q6", 6, 32));
    add(kQ5_0, plain("q5_0", "q5", 5, 16));
    add(kQ4_0, plain("q4_0", "q4", 4, 8));
    add(kQ3_0, plain("q3_0", "q3", 3, 4));
    add(kTernary, plain("ternary", "ternary", 2, 1));
  }

  void add_gguf() {
    add(kQ4_1, {.name = "q4_1", .input = InputType::kNarrow, .bits = 4, .offsets = Offsets::kAdded});
    add(kQ5_1, {.name = "q5_1", .input = InputType::kNarrow, .bits = 5, .offsets = Offsets::kAdded});
    const auto with_minimums = [](const char* name, int bits, int scale_depth, int field_bits) {
      return FormatInfo{.name = name,
                        .input = InputType::kNarrow,
                        .bits = bits,
                        .scale_depth = scale_depth,
                        .scaling = Scaling::kUnsigned,
                        .offsets = Offsets::kSubtracted,
                        .field_bits = field_bits};
    };
    add(kQ2_K, with_minimums("q2_k", 2, 16, 4));
    add(kQ4_K, with_minimums("q4_k", 4, 32, 6));
    add(kQ5_K, with_minimums("q5_k", 5, 32, 6));
    const auto centred = [](const char* name, int bits, int field_bits) {
      return FormatInfo{.name = name,
                        .input = InputType::kNarrow,
                        .bits = bits,
                        .zero = 1 << (bits - 1),
                        .scale_depth = 16,
                        .scaling = Scaling::kSigned,
                        .field_bits = field_bits};
    };
    add(kQ3_K, centred("q3_k", 3, 6));
    add(kQ6_K, centred("q6_k", 6, 8));
    add(kIQ4_NL, {.name = "iq4_nl", .input = InputType::kWide, .bits = 4, .levels = kIq4Levels});
    add(kIQ4_XS, {.name = "iq4_xs",
                  .input = InputType::kWide,
                  .bits = 4,
                  .levels = kIq4Levels,
                  .scaling = Scaling::kSigned,
                  .field_bits = 6});
    add(kMXFP4, {.name = "mxfp4",
                 .input = InputType::kNarrow,
                 .bits = 4,
                 .levels = kFp4Levels,
                 .scaling = Scaling::kPowerOfTwo,
                 .field_bits = 8});
  }

  void add_affine() {
    for (int index = 0; index < kWeightFormats - kAffineStart; ++index) {
      const AffineGroups groups = affine_groups(index);
      std::string& name = affine_names_[index];
      name.append("u").append(std::to_string(groups.bits)).append("_g").append(std::to_string(groups.group));
      name.append(groups.offsets == Offsets::kZeroPoints ? "_zero" : "");
      name.append(groups.scaling == Scaling::kBF16 ? "_bf16" : "_f16");
      const bool wide = (1 << groups.bits) - 1 > kMostNarrowLevel;
      add(static_cast<WeightFormat>(kAffineStart + index), {.name = name.c_str(),
                                                            .input = wide ? InputType::kWide : InputType::kNarrow,
                                                            .bits = groups.bits,
                                                            .zero = wide ? 1 << (groups.bits - 1) : 0,
                                                            .scale_depth = groups.group,
                                                            .scaling = groups.scaling,
                                                            .offsets = groups.offsets});
    }
  }

  std::array<FormatInfo, kWeightFormats> rows_;
  std::array<std::string, kWeightFormats - kAffineStart> affine_names_;
};

}  // namespace

std::size_t FormatInfo::panel_bytes(int depth) const {
  const int blocks = ceil_div(depth, kBlockDepth);
  if (is_float()) return blocks * block_bytes;
  const int last = blocks % kSpanBlocks;
  return blocks / kSpanBlocks * span_bytes() + (last == 0 ? 0 : codes_at[last - 1] + bits * kPlaneBytes);
}

const FormatInfo& info(WeightFormat format) {
  // Never destroyed, because a thread may still be multiplying when the process ends.
  static const FormatTable& table = *new FormatTable;
  return table[format];
}

WeightFormat plain_format(WeightFormat format) {
  if (!info(format).is_rotated()) return format;
  return kPlainFormats[std::ranges::find(kIntegerFormats, format) - kIntegerFormats];
}

WeightFormat affine_format(const AffineGroups& groups) {
  for (int index = 0; index < kWeightFormats - kAffineStart; ++index) {
    const AffineGroups held = affine_groups(index);
    if (held.bits == groups.bits && held.group == groups.group && held.scaling == groups.scaling &&
        held.offsets == groups.offsets) {
      return static_cast<WeightFormat>(kAffineStart + index);
    }
  }
  throw std::logic_error("no weight format holds these affine groups");
}

}  // namespace strop
