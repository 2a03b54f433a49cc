#include "weights/span.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "base/arithmetic.h"
#include "weights/rotation.h"

namespace strop {
namespace {

constexpr std::uint32_t kEachByte = 0x01010101U;
constexpr int kFloatsBytes = kPanelWidth * sizeof(F16);

// Some bits of a group's codes, and where they lie in each byte of a plane.
struct CodePart {
  int plane;
  int plane_bit;
  int code_bit;
  int width;

  std::uint32_t mask() const { return kEachByte * ((1U << width) - 1); }
};

template <class Visit>
void for_each_part(int bits, int group, Visit visit) {
  if (bits == 8) return visit(CodePart{group, 0, 0, 8});
  if (bits == 2) return visit(CodePart{group / 4, group % 4 * 2, 0, 2});
  if (bits == 3) {
    // Most groups need only a shift and a mask. The last two take the bits that are left over.
    if (group < 6) return visit(CodePart{group / 2, group % 2 * 3, 0, 3});
    visit(CodePart{group - 6, 6, 0, 2});
    return visit(CodePart{2, group, 2, 1});
  }
  visit(CodePart{group % 4, group / 4 * 4, 0, 4});
  if (bits == 5) visit(CodePart{4, group, 4, 1});
  if (bits == 6) visit(CodePart{4 + group / 4, group % 4 * 2, 4, 2});
}

// Eight bits are stored as a signed byte.
std::uint32_t flipped_bits(int bits) { return bits == 8 ? 0x80 * kEachByte : 0; }

template <class T>
T value_at(const std::byte* values, int index) {
  T value;
  std::memcpy(&value, values + index * sizeof value, sizeof value);
  return value;
}

void store_codes(int bits, const Span& span, int block, std::byte* out) {
  std::uint32_t words[kBlockGroups][kPanelWidth];
  for (int c = 0; c < kPanelWidth; ++c) {
    for (int g = 0; g < kBlockGroups; ++g)
      std::memcpy(&words[g][c], &span.codes[c][block * kBlockDepth + g * kGroupDepth], kGroupDepth);
  }
  const std::uint32_t flipped = flipped_bits(bits);
  std::uint32_t planes[8][kPanelWidth]{};
  for (int g = 0; g < kBlockGroups; ++g) {
    for_each_part(bits, g, [&](CodePart part) {
      for (int c = 0; c < kPanelWidth; ++c)
        planes[part.plane][c] |= ((words[g][c] ^ flipped) >> part.code_bit & part.mask()) << part.plane_bit;
    });
  }
  std::memcpy(out, planes, bits * sizeof planes[0]);
}

void read_codes(int bits, const std::byte* planes, int column, std::uint8_t* codes) {
  for (int g = 0; g < kBlockGroups; ++g) {
    std::uint32_t word = flipped_bits(bits);
    for_each_part(bits, g, [&](CodePart part) {
      word ^= (value_at<std::uint32_t>(planes, part.plane * kPanelWidth + column) >> part.plane_bit & part.mask())
              << part.code_bit;
    });
    std::memcpy(codes + g * kGroupDepth, &word, sizeof word);
  }
}

int floats_at(const FormatInfo& format, int index) {
  return format.codes_at[index * format.scale_depth / kBlockDepth] - format.floats_bytes;
}

void store_floats(const FormatInfo& format, const Span& span, int depth, std::byte* out) {
  for (int index = 0; index * format.scale_depth < depth; ++index) {
    std::uint16_t floats[2][kPanelWidth];
    for (int c = 0; c < kPanelWidth; ++c) {
      floats[0][c] = span.scales[c][index];
      floats[1][c] = span.offsets[c][index];
    }
    std::memcpy(out + floats_at(format, index), floats, format.floats_bytes);
  }
}

void store_header(const FormatInfo& format, const Span& span, int depth, std::byte* out) {
  if (format.fields_at > 0) std::memcpy(out, span.span_scales, kFloatsBytes);
  if (format.fields_at > kFloatsBytes) std::memcpy(out + kFloatsBytes, span.span_offsets, kFloatsBytes);
  // There are at most four planes, and the last field spills its zeros into a fifth.
  std::uint32_t planes[5][kPanelWidth]{};
  const auto put = [&](const auto& fields, int index, int place) {
    const int bit = place * format.field_bits;
    for (int c = 0; c < kPanelWidth; ++c) {
      const std::uint64_t field = std::uint64_t{fields[c][index] & ((1U << format.field_bits) - 1)} << bit % 32;
      planes[bit / 32][c] |= static_cast<std::uint32_t>(field);
      planes[bit / 32 + 1][c] |= static_cast<std::uint32_t>(field >> 32);
    }
  };
  for (int index = 0; index * format.scale_depth < depth; ++index) {
    put(span.scales, index, index);
    if (format.offsets != Offsets::kNone) put(span.offsets, index, kSpanDepth / format.scale_depth + index);
  }
  std::memcpy(out + format.fields_at, planes, format.codes_at[0] - format.fields_at);
}

// The scales and offsets of one column of a span.
class ColumnScales {
 public:
  ColumnScales(const FormatInfo& format, const std::byte* span, int column)
      : format_(format), span_(span), column_(column) {}

  float scale(int index) const {
    switch (format_.scaling) {
      case Scaling::kF16:
      case Scaling::kBF16:
        return float_at(floats_at(format_, index), format_.scaling);
      case Scaling::kPowerOfTwo:
        return std::ldexp(1.0F, field(index) - 128);
      case Scaling::kSigned: {
        const int sign = 1 << (format_.field_bits - 1);
        return float_at(0) * static_cast<float>((field(index) ^ sign) - sign);
      }
      case Scaling::kUnsigned:
        return float_at(0) * static_cast<float>(field(index));
      case Scaling::kFitted:
        return float_at(0, Scaling::kBF16) * kFittedScales[field(index)];
      case Scaling::kSpanAlone:
        break;
    }
    return float_at(0, Scaling::kBF16);
  }

  // Turns levels into weights, rounding just as the programs that wrote these formats do.
  void apply(int index, float* values, int count) const {
    const auto shift = [&](float amount) {
      for (int k = 0; k < count; ++k) values[k] += amount;
    };
    if (format_.offsets == Offsets::kZeroPoints) shift(-float_at(floats_at(format_, index) + kFloatsBytes));
    const float factor = scale(index);
    for (int k = 0; k < count; ++k) values[k] *= factor;
    if (format_.offsets == Offsets::kAdded) shift(float_at(floats_at(format_, index) + kFloatsBytes, format_.scaling));
    if (format_.offsets == Offsets::kSubtracted)
      shift(-(float_at(kFloatsBytes) * static_cast<float>(field(kSpanDepth / format_.scale_depth + index))));
  }

 private:
  float float_at(int offset, Scaling type = Scaling::kF16) const {
    const auto bits = value_at<std::uint16_t>(span_ + offset, column_);
    return type == Scaling::kBF16 ? to_float(BF16{bits}) : to_float(F16{bits});
  }

  int field(int place) const {
    const auto word = [&](int plane) -> std::uint64_t {
      return value_at<std::uint32_t>(span_ + format_.fields_at, plane * kPanelWidth + column_);
    };
    const int bit = place * format_.field_bits;
    const std::uint64_t words = word(bit / 32) | word((bit + format_.field_bits - 1) / 32) << 32;
    return static_cast<int>(words >> bit % 32 & ((1U << format_.field_bits) - 1));
  }

  const FormatInfo& format_;
  const std::byte* span_;
  int column_;
};

}  // namespace

int level_of(const FormatInfo& format, int code) {
  if (format.offsets != Offsets::kNone) return code;
  return format.levels != nullptr ? format.levels[code] : code - format.zero;
}

void store_span(const FormatInfo& format, const Span& span, int depth, std::byte* out) {
  (format.floats_bytes > 0 ? store_floats : store_header)(format, span, depth, out);
  for (int block = 0; block < ceil_div(depth, kBlockDepth); ++block)
    store_codes(format.bits, span, block, out + format.codes_at[block]);
}

void read_integer_column(const FormatInfo& format, const std::byte* panel, int depth, int column, float* out) {
  for (int first = 0; first < depth; first += kSpanDepth) {
    const std::byte* span = panel + first / kSpanDepth * format.span_bytes();
    const int count = std::min(kSpanDepth, depth - first);
    std::uint8_t codes[kSpanDepth];
    for (int k = 0; k < count; k += kBlockDepth)
      read_codes(format.bits, span + format.codes_at[k / kBlockDepth], column, codes + k);
    for (int k = 0; k < count; ++k) out[first + k] = static_cast<float>(level_of(format, codes[k]));
    const ColumnScales scales(format, span, column);
    for (int k = 0; k < count; k += format.scale_depth)
      scales.apply(k / format.scale_depth, out + first + k, std::min(format.scale_depth, count - k));
  }
  if (format.is_rotated()) rotate_back(out, depth);
}

}  // namespace strop
