#include "formats/grouped_rows.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "base/arithmetic.h"
#include "base/mapped_file.h"
#include "formats/derived_tensors.h"

namespace strop {
namespace {

class GroupedRows final : public RowDecoder {
 public:
  using Layout = GroupedWeights::Layout;
  using Values = GroupedWeights::Values;

  explicit GroupedRows(GroupedWeights weights)
      : RowDecoder(weights.rows, weights.width), w_(std::move(weights)), groups_(ceil_div(w_.width, w_.group)) {
    for (int code = 0; code < 1 << w_.bits; ++code) levels_[code] = level_for(code);
  }

  Coding coding(RowRun /*run*/) const override {
    using Scales = Coding::Scales;
    if (w_.values == Values::kFp4 && w_.scale_dtype == "F8_E8M0")
      return {.kind = Coding::Kind::kFp4, .bits = 4, .group = w_.group, .scales = Scales::kPowerOfTwo};
    if (w_.values > Values::kSigned || (w_.scale_dtype != "F16" && w_.scale_dtype != "BF16")) return {};
    return {.kind = Coding::Kind::kEven,
            .bits = w_.bits,
            .group = w_.group,
            .scales = w_.scale_dtype == "F16" ? Scales::kF16 : Scales::kBF16,
            .offsets = w_.offset ? Coding::Offsets::kAdded : Coding::Offsets::kZeroPoints,
            .order = w_.order.empty() ? nullptr : &w_.order};
  }

  void read(RowRun run, float* out) const override {
    constexpr std::int64_t kRowsAtOnce = 16;
    std::array<CodedRow, kRowsAtOnce> coded;
    for (std::int64_t done = 0; done < run.count; done += kRowsAtOnce) {
      const RowRun part{.first = run.at(done), .count = std::min(kRowsAtOnce, run.count - done), .step = run.step};
      unpack_rows(part, coded.data());
      for (std::int64_t i = 0; i < part.count; ++i, out += width()) expand(part.at(i), coded[i].codes, out);
    }
  }

  void read_codes(RowRun run, CodedRow* out) const override {
    unpack_rows(run, out);
    const Coding::Scales type = coding(run).scales;
    const auto field_of = [type](float value) -> std::uint16_t {
      if (type == Coding::Scales::kPowerOfTwo) return std::min(std::ilogb(value), 127) + 128;
      return type == Coding::Scales::kF16 ? to_f16(value).bits : to_bf16(value).bits;
    };
    for (std::int64_t i = 0; i < run.count; ++i) {
      for (int group = 0; group < groups_; ++group) {
        out[i].scales[group] = field_of(w_.scale(run.at(i), group));
        out[i].offsets[group] =
            w_.offset ? field_of(w_.offset(run.at(i), group)) : to_f16(zero_of(run.at(i), group)).bits;
      }
    }
  }

  void release(RowRun run) const override {
    w_.layout == Layout::kByRow ? release_rows(w_.codes, row_bytes(), run) : MappedFile::release(w_.codes);
    if (rows() - run.at(run.count - 1) <= run.step) std::ranges::for_each(w_.tables, MappedFile::release);
  }

 private:
  std::size_t row_bytes() const { return w_.codes.size() / rows(); }

  float level_for(int code) const {
    if (w_.values == Values::kFp4) return Coding::kFp4Levels[code];
    if (w_.values == Values::kE4M3) return e4m3_value(code);
    return w_.values == Values::kE5M2 ? to_float(F16{static_cast<std::uint16_t>(code << 8)}) : static_cast<float>(code);
  }

  float zero_of(std::int64_t row, int group) const {
    if (w_.values > Values::kSigned || w_.offset) return 0;
    return w_.zero ? w_.zero(row, group) : static_cast<float>(1 << (w_.bits - 1));
  }

  void expand(std::int64_t row, const std::vector<std::uint8_t>& codes, float* out) const {
    for (int group = 0, k = 0; group < groups_; ++group) {
      const float scale = w_.scale(row, group);
      const float zero = zero_of(row, group);
      const float offset = w_.offset ? w_.offset(row, group) : -0.0F;
      for (const int end = k + std::min(w_.group, width() - k); k < end; ++k)
        out[w_.order.empty() ? k : w_.order[k]] = scale * (levels_[codes[k]] - zero) + offset;
    }
  }

  // Two of the layouts lie across the rows, so all rows are served from one walk along the inputs.
  void unpack_rows(RowRun run, CodedRow* out) const {
    for (std::int64_t i = 0; i < run.count; ++i) out[i].resize(width(), w_.group);
    if (w_.layout == Layout::kAwq) return read_awq(run, out);
    const std::size_t bytes = row_bytes();
    std::vector<std::byte> gathered(w_.layout == Layout::kGptq ? bytes * run.count : 0);
    for (std::size_t word = 0; !gathered.empty() && word < bytes / 4; ++word) {
      for (std::int64_t i = 0; i < run.count; ++i)
        std::memcpy(&gathered[i * bytes + 4 * word], &w_.codes[4 * (word * rows() + run.at(i))], 4);
    }
    for (std::int64_t i = 0; i < run.count; ++i)
      unpack(gathered.empty() ? &w_.codes[run.at(i) * bytes] : &gathered[i * bytes], out[i].codes);
  }

  void unpack(const std::byte* stream, std::vector<std::uint8_t>& codes) const {
    std::uint8_t* __restrict out = codes.data();
    const auto* __restrict bytes = reinterpret_cast<const std::uint8_t*>(stream);
    const int count = width();
    if (!w_.order.empty()) {
      for (int position = 0; position < count; ++position)
        out[position] = field_at(stream, w_.bits, w_.order[position]);
    } else if (w_.bits == 8) {
      const std::uint8_t flip = w_.values == Values::kSigned ? 0x80 : 0;
      for (int k = 0; k < count; ++k) out[k] = bytes[k] ^ flip;
    } else if (w_.bits == 4 && count % 2 == 0) {
      for (std::ptrdiff_t k = 0; k < count / 2; ++k) {
        out[2 * k] = bytes[k] & 15;
        out[2 * k + 1] = bytes[k] >> 4;
      }
    } else {
      for (int k = 0; k < count; ++k) out[k] = field_at(stream, w_.bits, k);
    }
  }

  void read_awq(RowRun run, CodedRow* out) const {
    constexpr int kInputsAtOnce = 8;  // their lines stay in the cache, even if they all share one set
    const auto* bytes = reinterpret_cast<const std::uint8_t*>(w_.codes.data());
    const std::size_t stride = rows() / 2;
    for (int first = 0; first < width(); first += kInputsAtOnce) {
      const int last = std::min(first + kInputsAtOnce, width());
      for (std::int64_t i = 0; i < run.count; ++i) {
        const std::size_t position = awq_position(run.at(i));
        std::uint8_t* __restrict codes = out[i].codes.data();
        for (int k = first; k < last; ++k) codes[k] = bytes[k * stride + position / 2] >> (position % 2 * 4) & 15;
      }
    }
  }

  GroupedWeights w_;
  int groups_;
  std::array<float, 256> levels_{};
};

}  // namespace

unsigned field_at(const std::byte* stream, int bits, std::size_t index) {
  const std::size_t first = index * bits;
  unsigned value = std::to_integer<unsigned>(stream[first / 8]);
  if (first % 8 + bits > 8) value |= std::to_integer<unsigned>(stream[first / 8 + 1]) << 8;
  return value >> (first % 8) & ((1U << bits) - 1);
}

float e4m3_value(std::uint8_t bits) {
  if ((bits & 0x7F) == 0x7F) return std::numeric_limits<float>::quiet_NaN();
  // As an f16 the same fields mean 2^-8 of it, subnormals included.
  return to_float(F16{static_cast<std::uint16_t>((bits & 0x80) << 8 | (bits & 0x7F) << 7)}) * 256;
}

std::shared_ptr<const RowDecoder> grouped_decoder(GroupedWeights weights) {
  return std::make_shared<GroupedRows>(std::move(weights));
}

}  // namespace strop
