// The block types of ggml. Each function takes one block apart into its codes and its scales.
#include "formats/gguf_types.h"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/derived_tensors.h"

namespace strop {
namespace {

using Byte = std::uint8_t;
using Kind = Coding::Kind;
using ScaleField = Coding::Scales;
using OffsetField = Coding::Offsets;

/// Where one block goes in a CodedRow.
struct BlockParts {
  Byte* __restrict codes;
  std::uint16_t* scales;
  std::uint16_t* offsets;
  F16* unit;
  F16* offset_unit;
};

F16 half_at(const Byte* bytes) { return {static_cast<std::uint16_t>(bytes[0] | bytes[1] << 8)}; }

// Each byte holds fields of `Bits` bits. The codes are the first field of every byte, then the second, and so on.
// Whole words are shifted, since x86 has no shift of bytes.
template <int Bits, int Bytes>
void spread_fields(const Byte* __restrict bytes, Byte* __restrict codes) {
  constexpr std::uint32_t kMask = 0x01010101U * ((1U << Bits) - 1);
  std::uint32_t words[Bytes / 4];
  std::memcpy(words, bytes, Bytes);
  for (int field = 0; field < 8 / Bits; ++field) {
    std::uint32_t fields[Bytes / 4];
    for (int i = 0; i < Bytes / 4; ++i) fields[i] = words[i] >> (field * Bits) & kMask;
    std::memcpy(codes + field * Bytes, fields, Bytes);
  }
}

template <int Bits, int Bytes>
void add_high_fields(const Byte* bytes, int shift, Byte* codes) {
  Byte high[Bytes * 8 / Bits];
  spread_fields<Bits, Bytes>(bytes, high);
  for (std::size_t i = 0; i < sizeof high; ++i) codes[i] |= static_cast<Byte>(high[i] << shift);
}

void add_fifth_bits(const Byte* bytes, Byte* codes) {
  for (int i = 0; i < 8; ++i) {
    std::uint32_t word = 0;
    std::memcpy(&word, codes + 4 * i, sizeof word);
    // The product puts each bit of a nibble into a byte of its own.
    word |= ((bytes[i / 2] >> (i % 2 * 4) & 15U) * 0x00204081U & 0x01010101U) << 4;
    std::memcpy(codes + 4 * i, &word, sizeof word);
  }
}

void take_q4_0(const Byte* block, const BlockParts& out) {
  *out.scales = half_at(block).bits;
  spread_fields<4, 16>(block + 2, out.codes);
}

void take_q4_1(const Byte* block, const BlockParts& out) {
  *out.scales = half_at(block).bits;
  *out.offsets = half_at(block + 2).bits;
  spread_fields<4, 16>(block + 4, out.codes);
}

void take_q5_0(const Byte* block, const BlockParts& out) {
  *out.scales = half_at(block).bits;
  spread_fields<4, 16>(block + 6, out.codes);
  add_fifth_bits(block + 2, out.codes);
}

void take_q5_1(const Byte* block, const BlockParts& out) {
  *out.scales = half_at(block).bits;
  *out.offsets = half_at(block + 2).bits;
  spread_fields<4, 16>(block + 8, out.codes);
  add_fifth_bits(block + 4, out.codes);
}

void take_q8_0(const Byte* block, const BlockParts& out) {
  *out.scales = half_at(block).bits;
  for (int i = 0; i < 32; ++i) out.codes[i] = block[2 + i] ^ 0x80U;
}

void take_q2_k(const Byte* block, const BlockParts& out) {
  for (int group = 0; group < 16; ++group) {
    out.scales[group] = static_cast<std::uint16_t>(block[group] & 15);
    out.offsets[group] = block[group] >> 4;
  }
  for (const int half : {0, 1}) spread_fields<2, 32>(block + 16 + 32 * half, out.codes + 128 * half);
  *out.unit = half_at(block + 80);
  *out.offset_unit = half_at(block + 82);
}

void take_q3_k(const Byte* block, const BlockParts& out) {
  for (const int half : {0, 1}) spread_fields<2, 32>(block + 32 + 32 * half, out.codes + 128 * half);
  add_high_fields<1, 32>(block, 2, out.codes);
  Byte steps[16];
  spread_fields<4, 8>(block + 96, steps);
  add_high_fields<2, 4>(block + 104, 4, steps);
  for (int group = 0; group < 16; ++group) out.scales[group] = static_cast<std::uint16_t>(steps[group] - 32);
  *out.unit = half_at(block + 108);
}

// Sixteen numbers of six bits. The last eight lend their top bits from the bytes of the first eight.
void take_units_and_steps(const Byte* block, const BlockParts& out) {
  *out.unit = half_at(block);
  *out.offset_unit = half_at(block + 2);
  const Byte* bytes = block + 4;
  for (int i = 0; i < 4; ++i) {
    out.scales[i] = static_cast<std::uint16_t>(bytes[i] & 63);
    out.offsets[i] = bytes[4 + i] & 63;
    out.scales[4 + i] = static_cast<std::uint16_t>((bytes[8 + i] & 15) | (bytes[i] >> 6) << 4);
    out.offsets[4 + i] = (bytes[8 + i] >> 4) | (bytes[4 + i] >> 6) << 4;
  }
}

void take_q4_k(const Byte* block, const BlockParts& out) {
  take_units_and_steps(block, out);
  for (int quarter = 0; quarter < 4; ++quarter)
    spread_fields<4, 32>(block + 16 + 32 * quarter, out.codes + 64 * quarter);
}

void take_q5_k(const Byte* block, const BlockParts& out) {
  take_units_and_steps(block, out);
  for (int quarter = 0; quarter < 4; ++quarter)
    spread_fields<4, 32>(block + 48 + 32 * quarter, out.codes + 64 * quarter);
  add_high_fields<1, 32>(block + 16, 4, out.codes);
}

void take_q6_k(const Byte* block, const BlockParts& out) {
  for (const int half : {0, 1}) {
    spread_fields<4, 64>(block + 64 * half, out.codes + 128 * half);
    add_high_fields<2, 32>(block + 128 + 32 * half, 4, out.codes + 128 * half);
  }
  for (int group = 0; group < 16; ++group)
    out.scales[group] = static_cast<std::uint16_t>((block[192 + group] ^ 128) - 128);
  *out.unit = half_at(block + 208);
}

void take_iq4_xs(const Byte* block, const BlockParts& out) {
  *out.unit = half_at(block);
  for (int group = 0; group < 8; ++group) {
    const int low = block[4 + group / 2] >> (group % 2 * 4) & 15;
    const int high = block[2 + group / 4] >> (group % 4 * 2) & 3;
    out.scales[group] = static_cast<std::uint16_t>((low | high << 4) - 32);
    spread_fields<4, 16>(block + 8 + 16 * group, out.codes + 32 * group);
  }
}

void take_mxfp4(const Byte* block, const BlockParts& out) {
  *out.scales = block[0];
  spread_fields<4, 16>(block + 1, out.codes);
}

// A byte is a fraction whose digits in base 3 are the codes.
void take_tq1_0(const Byte* block, const BlockParts& out) {
  Byte* codes = out.codes;
  for (const auto& [bytes, digits] : {std::pair{32, 5}, {16, 5}, {4, 4}}) {
    for (int digit = 0, power = 1; digit < digits; ++digit, power *= 3) {
      for (int i = 0; i < bytes; ++i) *codes++ = static_cast<Byte>(block[i] * power) * 3 >> 8;
    }
    block += bytes;
  }
  std::fill_n(out.scales, 8, half_at(block).bits);
}

void take_tq2_0(const Byte* block, const BlockParts& out) {
  for (const int half : {0, 1}) spread_fields<2, 32>(block + 32 * half, out.codes + 128 * half);
  std::fill_n(out.scales, 8, half_at(block + 64).bits);
}

struct GgufType {
  std::uint32_t id;
  const char* name;
  int block_weights = 0;  ///< 0 for a type that is known only by name
  int block_bytes = 0;
  void (*take)(const Byte*, const BlockParts&) = nullptr;
  Coding coding = {};
};

// clang-format off
constexpr GgufType kGgufTypes[] = {
    {0, "F32", 1, 4},
    {1, "F16", 1, 2},
    {30, "BF16", 1, 2},
    {2, "Q4_0", 32, 18, take_q4_0, {.kind = Kind::kEven, .bits = 4, .zero = 8}},
    {3, "Q4_1", 32, 20, take_q4_1, {.kind = Kind::kEven, .bits = 4, .offsets = OffsetField::kAdded}},
    {6, "Q5_0", 32, 22, take_q5_0, {.kind = Kind::kEven, .bits = 5, .zero = 16}},
    {7, "Q5_1", 32, 24, take_q5_1, {.kind = Kind::kEven, .bits = 5, .offsets = OffsetField::kAdded}},
    {8, "Q8_0", 32, 34, take_q8_0, {.kind = Kind::kEven, .bits = 8, .zero = 128}},
    {10, "Q2_K", 256, 84, take_q2_k,
     {.kind = Kind::kEven, .bits = 2, .group = 16, .scales = ScaleField::kSteps, .offsets = OffsetField::kSteps}},
    {11, "Q3_K", 256, 110, take_q3_k,
     {.kind = Kind::kEven, .bits = 3, .zero = 4, .group = 16, .scales = ScaleField::kSteps}},
    {12, "Q4_K", 256, 144, take_q4_k,
     {.kind = Kind::kEven, .bits = 4, .scales = ScaleField::kSteps, .offsets = OffsetField::kSteps}},
    {13, "Q5_K", 256, 176, take_q5_k,
     {.kind = Kind::kEven, .bits = 5, .scales = ScaleField::kSteps, .offsets = OffsetField::kSteps}},
    {14, "Q6_K", 256, 210, take_q6_k,
     {.kind = Kind::kEven, .bits = 6, .zero = 32, .group = 16, .scales = ScaleField::kSteps}},
    {20, "IQ4_NL", 32, 18, take_q4_0, {.kind = Kind::kIq4, .bits = 4}},
    {23, "IQ4_XS", 256, 136, take_iq4_xs, {.kind = Kind::kIq4, .bits = 4, .scales = ScaleField::kSteps}},
    {34, "TQ1_0", 256, 54, take_tq1_0, {.kind = Kind::kEven, .bits = 2, .zero = 1}},
    {35, "TQ2_0", 256, 66, take_tq2_0, {.kind = Kind::kEven, .bits = 2, .zero = 1}},
    {39, "MXFP4", 32, 17, take_mxfp4, {.kind = Kind::kFp4, .bits = 4, .scales = ScaleField::kPowerOfTwo}},
    {9, "Q8_1"}, {15, "Q8_K"}, {16, "IQ2_XXS"}, {17, "IQ2_XS"}, {18, "IQ3_XXS"}, {19, "IQ1_S"}, {21, "IQ3_S"},
    {22, "IQ2_S"}, {24, "I8"}, {25, "I16"}, {26, "I32"}, {27, "I64"}, {28, "F64"}, {29, "IQ1_M"}, {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"}, {33, "Q4_0_8_8"}, {40, "NVFP4"}, {41, "Q1_0"}, {42, "Q2_0"}, {43, "F8_E4M3"},
};
// clang-format on

const GgufType* find_gguf_type(std::uint32_t id) {
  const auto* type = std::ranges::find(kGgufTypes, id, &GgufType::id);
  return type == std::end(kGgufTypes) ? nullptr : type;
}

class GgufRows final : public RowDecoder {
 public:
  GgufRows(const GgufType& type, const Tensor& tensor)
      : RowDecoder(element_count(tensor.shape) / tensor.shape.back(), static_cast<int>(tensor.shape.back())),
        type_(type),
        bytes_(tensor.bytes),
        row_bytes_(bytes_.size() / rows()) {}

  Coding coding(RowRun /*run*/) const override { return type_.coding; }
  void release(RowRun run) const override { release_rows(bytes_, row_bytes_, run); }

  void read(RowRun run, float* out) const override {
    CodedRow row;
    for (std::int64_t i = 0; i < run.count; ++i) {
      take_row(run.at(i), row);
      expand(row, out + i * width());
    }
  }

  void read_codes(RowRun run, CodedRow* out) const override {
    for (std::int64_t i = 0; i < run.count; ++i) take_row(run.at(i), out[i]);
  }

 private:
  void take_row(std::int64_t index, CodedRow& row) const {
    row.resize(width(), type_.coding.group);
    const int groups = type_.block_weights / type_.coding.group;
    const auto* block = reinterpret_cast<const Byte*>(bytes_.data()) + index * row_bytes_;
    for (int first = 0, group = 0; first < width(); first += type_.block_weights, group += groups) {
      type_.take(block, {.codes = &row.codes[first],
                         .scales = &row.scales[group],
                         .offsets = &row.offsets[group],
                         .unit = &row.units[first / Coding::kUnitWeights],
                         .offset_unit = &row.offset_units[first / Coding::kUnitWeights]});
      block += type_.block_bytes;
    }
  }

  void expand(const CodedRow& row, float* out) const {
    const Coding& form = type_.coding;
    const std::int8_t* levels = form.levels();
    for (int group = 0, first = 0; first < width(); ++group, first += form.group) {
      const std::uint16_t field = row.scales[group];
      const int unit = first / Coding::kUnitWeights;
      const float scale = form.scales == ScaleField::kF16 ? to_float(F16{field})
                          : form.scales == ScaleField::kPowerOfTwo
                              ? fp4_scale(field)
                              : to_float(row.units[unit]) * static_cast<std::int16_t>(field);
      // Adding a negative zero changes nothing, not even the sign of a zero.
      const float offset = form.offsets == OffsetField::kNone ? -0.0F
                           : form.offsets == OffsetField::kAdded
                               ? to_float(F16{row.offsets[group]})
                               : -(to_float(row.offset_units[unit]) * row.offsets[group]);
      const Byte* __restrict codes = &row.codes[first];
      if (levels != nullptr) {
        for (int k = 0; k < form.group; ++k) out[first + k] = scale * levels[codes[k]];
      } else {
        for (int k = 0; k < form.group; ++k) out[first + k] = scale * static_cast<float>(codes[k] - form.zero) + offset;
      }
    }
  }

  const GgufType& type_;
  std::span<const std::byte> bytes_;
  std::size_t row_bytes_;
};

}  // namespace

std::uint64_t gguf_tensor_bytes(const GgufEntry& entry, const std::string& file) {
  const GgufType* type = find_gguf_type(entry.type);
  if (type == nullptr || type->block_weights == 0) {
    std::string known;
    for (const GgufType& other : kGgufTypes) known += other.block_weights == 0 ? "" : fmt::format(" {}", other.name);
    fail("{}: tensor {} has {}, which Strop does not read. Use a quantisation such as Q4_K_M, made only of:{}", file,
         entry.name,
         type == nullptr ? fmt::format("the unknown type {}", entry.type) : fmt::format("the type {}", type->name),
         known);
  }
  if (entry.shape.back() % type->block_weights != 0) {
    fail("{}: tensor {} has rows of {}, which is no whole number of {} blocks. Download the file again", file,
         entry.name, entry.shape.back(), type->name);
  }
  std::optional<std::int64_t> weights = 1;
  for (const std::int64_t axis : entry.shape) weights = weights ? checked_multiply(*weights, axis) : weights;
  if (!weights || *weights > std::int64_t{1} << 56)
    fail("{}: the shape of tensor {} overflows. Download the file again", file, entry.name);
  return *weights / type->block_weights * type->block_bytes;
}

void set_gguf_type(std::uint32_t type, Tensor& tensor) {
  const GgufType& found = *find_gguf_type(type);
  tensor.dtype = found.name;
  if (found.take != nullptr) tensor.decoder = std::make_shared<GgufRows>(found, tensor);
}

}  // namespace strop
