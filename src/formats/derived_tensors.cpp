#include "formats/derived_tensors.h"

#include <algorithm>
#include <cstring>
#include <limits>
#include <numeric>

#include "base/error.h"
#include "base/mapped_file.h"

namespace strop {
namespace {

using SharedDecoder = std::shared_ptr<const RowDecoder>;

template <class T>
class PlainRows final : public RowDecoder {
 public:
  PlainRows(std::span<const std::byte> bytes, int row_width, Coding::Kind kind)
      : RowDecoder(static_cast<std::int64_t>(bytes.size() / sizeof(T)) / row_width, row_width),
        bytes_(bytes),
        kind_(kind) {}

  void read(RowRun run, float* out) const override {
    for (std::int64_t i = 0; i < run.count; ++i) {
      const std::byte* row = bytes_.data() + run.at(i) * row_bytes();
      for (int k = 0; k < width(); ++k) {
        T value;
        std::memcpy(&value, row + k * sizeof(T), sizeof(T));
        *out++ = to_float(value);
      }
    }
  }
  Coding coding(RowRun /*run*/) const override { return {.kind = kind_}; }
  void release(RowRun run) const override { release_rows(bytes_, row_bytes(), run); }

 private:
  std::size_t row_bytes() const { return sizeof(T) * width(); }

  std::span<const std::byte> bytes_;
  Coding::Kind kind_;
};

struct RowPlace {
  std::size_t part;
  std::int64_t row;
};

class PickedRows final : public RowDecoder {
 public:
  PickedRows(std::vector<SharedDecoder> parts, std::int64_t count, std::function<RowPlace(std::int64_t)> place_of)
      : RowDecoder(count, parts.front()->width()), parts_(std::move(parts)), place_of_(std::move(place_of)) {}

  void read(RowRun run, float* out) const override {
    for (std::int64_t i = 0; i < run.count; ++i) {
      const RowPlace place = place_of_(run.at(i));
      parts_[place.part]->read({.first = place.row}, out + i * width());
    }
  }
  void read_codes(RowRun run, CodedRow* out) const override {
    for (std::int64_t i = 0; i < run.count; ++i) {
      const RowPlace place = place_of_(run.at(i));
      parts_[place.part]->read_codes({.first = place.row}, out + i);
    }
  }
  Coding coding(RowRun run) const override {
    const auto of_part = [&](std::size_t part) { return parts_[part]->coding({.count = parts_[part]->rows()}); };
    if (of_part(0) == of_part(parts_.size() - 1)) return of_part(0);
    const std::size_t part = place_of_(run.first).part;
    for (std::int64_t i = 1; i < run.count; ++i) {
      if (place_of_(run.at(i)).part != part) return {};
    }
    return of_part(part);
  }
  void release(RowRun run) const override {
    std::vector<std::pair<std::int64_t, std::int64_t>> spans(parts_.size(),
                                                             {std::numeric_limits<std::int64_t>::max(), -1});
    for (std::int64_t i = 0; i < run.count; ++i) {
      const auto [part, row] = place_of_(run.at(i));
      spans[part] = {std::min(spans[part].first, row), std::max(spans[part].second, row)};
    }
    for (std::size_t part = 0; part < parts_.size(); ++part) {
      const auto [lowest, highest] = spans[part];
      if (highest >= 0) parts_[part]->release({.first = lowest, .count = highest - lowest + 1});
    }
  }

 private:
  std::vector<SharedDecoder> parts_;  ///< one or two
  std::function<RowPlace(std::int64_t)> place_of_;
};

// Codes keep their places, since a group's scale belongs to them.
class ReorderedInputs final : public RowDecoder {
 public:
  ReorderedInputs(SharedDecoder source, std::vector<int> order)
      : RowDecoder(source->rows(), source->width()), source_(std::move(source)), order_(std::move(order)) {}

  void read(RowRun run, float* out) const override {
    std::vector<float> stored(width());
    for (std::int64_t i = 0; i < run.count; ++i, out += width()) {
      source_->read({.first = run.at(i)}, stored.data());
      for (int position = 0; position < width(); ++position) out[order_[position]] = stored[position];
    }
  }
  Coding coding(RowRun run) const override {
    Coding own = source_->coding(run);
    if (!own.is_float()) own.order = &order_;
    return own;
  }
  void read_codes(RowRun run, CodedRow* out) const override { source_->read_codes(run, out); }
  void release(RowRun run) const override { source_->release(run); }

 private:
  SharedDecoder source_;
  std::vector<int> order_;
};

class ChangedValues final : public RowDecoder {
 public:
  ChangedValues(SharedDecoder source, float (*change)(float))
      : RowDecoder(source->rows(), source->width()), source_(std::move(source)), change_(change) {}

  void read(RowRun run, float* out) const override {
    source_->read(run, out);
    if (change_ != nullptr) std::transform(out, out + run.count * width(), out, change_);
  }
  void release(RowRun run) const override { source_->release(run); }

 private:
  SharedDecoder source_;
  float (*change_)(float);
};

// Takes the values of two tensors in turn.
class AlternatingValues final : public RowDecoder {
 public:
  AlternatingValues(SharedDecoder even, SharedDecoder odd)
      : RowDecoder(even->rows(), 2 * even->width()), halves_{std::move(even), std::move(odd)} {}

  void read(RowRun run, float* out) const override {
    std::vector<float> values(run.count * width() / 2);
    for (const int half : {0, 1}) {
      halves_[half]->read(run, values.data());
      for (std::size_t i = 0; i < values.size(); ++i) out[2 * i + half] = values[i];
    }
  }
  void release(RowRun run) const override {
    for (const SharedDecoder& half : halves_) half->release(run);
  }

 private:
  SharedDecoder halves_[2];
};

Tensor decoded_by(Tensor tensor, SharedDecoder decoder) {
  tensor.decoder = std::move(decoder);
  return tensor;
}

[[noreturn]] void refuse_layout(const Tensor& tensor) {
  fail("{}: tensor {} has the shape {}, which does not fit its type or its use. Download the file again", tensor.file,
       tensor.name, shape_text(tensor.shape));
}

}  // namespace

void release_rows(std::span<const std::byte> bytes, std::size_t row_bytes, RowRun run) {
  MappedFile::release(bytes.subspan(run.first * row_bytes, (run.at(run.count - 1) - run.first + 1) * row_bytes));
}

std::int64_t element_count(const std::vector<std::int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), std::int64_t{1}, std::multiplies());
}

std::string shape_text(const std::vector<std::int64_t>& shape) { return fmt::format("[{}]", fmt::join(shape, ", ")); }

std::shared_ptr<const RowDecoder> decoder_of(const Tensor& tensor) {
  if (tensor.decoder) return tensor.decoder;
  const std::int64_t width = tensor.shape.size() > 1 ? std::max<std::int64_t>(tensor.shape.back(), 1) : 1;
  if (width > std::numeric_limits<int>::max() / 2 || tensor.placeholder) refuse_layout(tensor);
  if (tensor.dtype == "F32") return std::make_shared<PlainRows<float>>(tensor.bytes, width, Coding::Kind::kF32);
  if (tensor.dtype == "F16") return std::make_shared<PlainRows<F16>>(tensor.bytes, width, Coding::Kind::kF16);
  if (tensor.dtype == "BF16") return std::make_shared<PlainRows<BF16>>(tensor.bytes, width, Coding::Kind::kBF16);
  fail("{}: tensor {} is {}, but weights must be F32, F16 or BF16 unless the config says how they are quantised",
       tensor.file, tensor.name, tensor.dtype);
}

std::vector<float> values_of(const Tensor& tensor) {
  const SharedDecoder decoder = decoder_of(tensor);
  std::vector<float> values(decoder->rows() * decoder->width());
  if (values.empty()) return values;
  decoder->read({.count = decoder->rows()}, values.data());
  decoder->release({.count = decoder->rows()});
  if (!tensor.is_transposed) return values;
  const std::size_t rows = decoder->width();
  const std::size_t columns = tensor.shape.back();
  std::vector<float> upright(values.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    upright[i - i % (rows * columns) + i % rows * columns + i / rows % columns] = values[i];
  return upright;
}

Tensor with_rows(const Tensor& source, std::int64_t rows, std::function<std::int64_t(std::int64_t)> source_row) {
  const SharedDecoder decoder = decoder_of(source);
  if (decoder->rows() != source.shape[0]) refuse_layout(source);
  const auto place_of = [row_of = std::move(source_row)](std::int64_t row) {
    return RowPlace{.part = 0, .row = row_of(row)};
  };
  Tensor picked = decoded_by(source, std::make_shared<PickedRows>(std::vector{decoder}, rows, place_of));
  picked.shape[0] = rows;
  return picked;
}

Tensor with_inputs(const Tensor& source, const std::function<std::int64_t(std::int64_t)>& source_input) {
  const SharedDecoder decoder = decoder_of(source);
  if (decoder->width() != source.shape.back()) refuse_layout(source);
  std::vector<int> order(decoder->width());
  for (int input = 0; input < decoder->width(); ++input) order.at(source_input(input)) = input;
  return decoded_by(source, std::make_shared<ReorderedInputs>(decoder, std::move(order)));
}

Tensor with_values(const Tensor& source, float (*change)(float)) {
  return decoded_by(source, std::make_shared<ChangedValues>(decoder_of(source), change));
}

Tensor as_floats(const Tensor& source) {
  if (!source.decoder) return source;
  const Coding::Kind kind = source.decoder->coding({.count = source.decoder->rows()}).kind;
  return kind == Coding::Kind::kF16 || kind == Coding::Kind::kBF16 ? source : with_values(source, nullptr);
}

Tensor transposed(const Tensor& source) {
  Tensor result = decoded_by(source, decoder_of(source));
  if (source.shape.size() < 2 || result.decoder->width() != source.shape.back()) refuse_layout(source);
  std::swap(result.shape.back(), result.shape[result.shape.size() - 2]);
  result.is_transposed = true;
  return result;
}

Tensor joined(const Tensor& first, const Tensor& second, Joining joining) {
  const std::vector parts = {decoder_of(first), decoder_of(second)};
  Tensor both = first;
  if (joining == Joining::kValueByValue) {
    both.shape.back() *= 2;
    return decoded_by(both, std::make_shared<AlternatingValues>(parts[0], parts[1]));
  }
  std::int64_t& rows = both.shape[both.shape.size() - 2];
  const std::int64_t turn = joining == Joining::kRowByRow ? 1 : rows;
  rows *= 2;
  const auto place_of = [turn](std::int64_t row) {
    return RowPlace{.part = static_cast<std::size_t>(row / turn % 2), .row = row / (2 * turn) * turn + row % turn};
  };
  return decoded_by(both, std::make_shared<PickedRows>(parts, 2 * parts[0]->rows(), place_of));
}

}  // namespace strop
