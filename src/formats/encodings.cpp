#include "formats/encodings.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "base/arithmetic.h"
#include "base/error.h"
#include "formats/derived_tensors.h"
#include "formats/grouped_rows.h"
#include "formats/packed_names.h"

namespace strop {
namespace {

using Shape = std::vector<std::int64_t>;
using CodeLayout = GroupedWeights::Layout;
using CodeValues = GroupedWeights::Values;

constexpr int kWidestEncodedRow = 1 << 24;
constexpr const char* kUseAnotherEncoding =
    "Strop reads GGUF, FP8, MXFP4, GPTQ, AWQ, compressed-tensors and MLX. Use one of those, or the original";

template <class T>
T element_at(const std::byte* bytes, std::size_t index) {
  T value;
  std::memcpy(&value, bytes + index * sizeof(T), sizeof(T));
  return value;
}

[[noreturn]] void refuse_part(const Tensor& tensor) {
  fail("{}: tensor {} is {} of shape {}, which does not fit the rest of its quantised weight. Download the model again",
       tensor.file, tensor.name, tensor.dtype, shape_text(tensor.shape));
}

void require_part(const Tensor& tensor, bool fits) {
  if (!fits) refuse_part(tensor);
}

// A byte is an exponent, as in MXFP4.
std::function<float(std::size_t)> numbers_in(const Tensor& tensor) {
  const std::byte* bytes = tensor.bytes.data();
  if (tensor.dtype == "F32") return [=](std::size_t i) { return element_at<float>(bytes, i); };
  if (tensor.dtype == "F16") return [=](std::size_t i) { return to_float(element_at<F16>(bytes, i)); };
  if (tensor.dtype == "BF16") return [=](std::size_t i) { return to_float(element_at<BF16>(bytes, i)); };
  if (tensor.dtype == "I8") return [=](std::size_t i) { return static_cast<float>(element_at<std::int8_t>(bytes, i)); };
  if (tensor.dtype == "F8_E4M3") return [=](std::size_t i) { return e4m3_value(element_at<std::uint8_t>(bytes, i)); };
  require_part(tensor, tensor.dtype == "U8" || tensor.dtype == "F8_E8M0");
  return [=](std::size_t i) { return 2 * fp4_scale(element_at<std::uint8_t>(bytes, i)); };
}

// Builds one tensor from the several that hold it, and takes those out of the map.
class EncodedTensor {
 public:
  EncodedTensor(TensorMap& tensors, const std::string& codes_name)
      : tensors_(tensors), codes_(std::move(tensors.extract(codes_name).mapped())) {
    require_part(codes_, codes_.shape.size() >= 2 && !codes_.bytes.empty());
    weights.codes = codes_.bytes;
  }

  const Tensor& codes() const { return codes_; }
  bool has(const std::string& name) const { return tensors_.contains(name); }
  Tensor take(const std::string& name) {
    auto entry = tensors_.extract(name);
    if (entry.empty())
      fail("{}: tensor {} is missing, though {} needs it. Download the model again", codes_.file, name, codes_.name);
    return std::move(entry.mapped());
  }
  Tensor take_table(const std::string& name) {
    Tensor table = take(name);
    require_part(table, !table.bytes.empty());
    weights.tables.push_back(table.bytes);
    return table;
  }

  void set_shape(Shape shape) {
    require_part(codes_, shape.back() >= 1 && shape.back() <= kWidestEncodedRow);
    shape_ = std::move(shape);
    weights.width = static_cast<int>(shape_.back());
    weights.rows = element_count(Shape(shape_.begin(), shape_.end() - 1));
  }
  void set_width(std::int64_t width) {
    Shape shape = codes_.shape;
    shape.back() = width;
    set_shape(std::move(shape));
  }

  void note_scale_type(const Tensor& table) {
    const std::string dtype = table.dtype == "U8" ? "F8_E8M0" : table.dtype;
    weights.scale_dtype = weights.scale_dtype.empty() || weights.scale_dtype == dtype ? dtype : "F32";
  }

  /// For a table with a number for each block of rows and group of inputs. It sets the size of a group. Where `block`
  /// does not give those sizes, they divide the weight evenly.
  GroupedWeights::ByGroup by_block(const Tensor& table, const Json& block = {}) {
    const std::int64_t matrix_rows = shape_[shape_.size() - 2];
    const std::int64_t matrices = weights.rows / matrix_rows;
    const std::int64_t count = element_count(table.shape);
    const std::int64_t groups = table.shape.size() == shape_.size() ? table.shape.back() : 1;
    require_part(table, count == 1 || count % (matrices * groups) == 0);
    const std::int64_t blocks = count == 1 ? 1 : count / matrices / groups;
    const auto size_of = [&](int axis, std::int64_t length, std::int64_t parts) {
      const bool is_given = block.is_array() && parts > 1 && parts < length;
      const std::int64_t size = is_given ? block.at(axis).integer(1, kWidestEncodedRow) : length / parts;
      require_part(table, size > 0 && ceil_div(length, size) == parts);
      return size;
    };
    const std::int64_t block_rows = size_of(0, matrix_rows, blocks);
    const auto group = static_cast<int>(size_of(1, weights.width, groups));
    require_part(table, weights.group == 0 || weights.group == group);
    weights.group = group;
    if (table.dtype != "I8") note_scale_type(table);
    if (block_rows == 1 && count > 1)
      return [number = numbers_in(table), groups](std::int64_t row, int g) { return number(row * groups + g); };
    return [=, number = numbers_in(table)](std::int64_t row, int g) {
      return number(count == 1 ? 0 : (row / matrix_rows * blocks + row % matrix_rows / block_rows) * groups + g);
    };
  }

  /// A tensor that names each input's group, where the inputs were quantised in order of their importance.
  void order_by(const std::string& name) {
    if (!has(name)) return;
    const Tensor table = take(name);
    require_part(table, table.dtype == "I32" && table.shape == Shape{weights.width});
    const auto group_of = [&](int input) { return element_at<std::int32_t>(table.bytes.data(), input); };
    if (group_of(0) == -1) return;  // compressed-tensors leaves an unused one so
    std::vector<int> order(weights.width);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, group_of);
    for (int position = 0; position < weights.width; ++position)
      require_part(table, group_of(order[position]) == position / weights.group);
    if (!std::ranges::is_sorted(order)) weights.order = std::move(order);
  }

  void set_fp4() {
    weights.values = CodeValues::kFp4;
    weights.scale = [whole = std::move(weights.scale)](std::int64_t row, int g) { return whole(row, g) / 2; };
  }

  Tensor& finish(const std::string& name, std::string dtype) && {
    Tensor tensor = codes_;
    tensor.name = name;
    tensor.dtype = std::move(dtype);
    tensor.shape = shape_;
    tensor.decoder = grouped_decoder(std::move(weights));
    return tensors_.insert_or_assign(name, std::move(tensor)).first->second;
  }

  GroupedWeights weights;

 private:
  TensorMap& tensors_;
  Tensor codes_;
  Shape shape_;
};

// GPTQ and AWQ share their names and tables: scales by group and row, and zeros packed along the rows.
void decode_gptq(const Json& settings, TensorMap& tensors, const std::string& module) {
  const bool is_awq = settings["quant_method"].string() == "awq";
  EncodedTensor tensor(tensors, module + ".qweight");
  GroupedWeights& w = tensor.weights;
  const Tensor scales = tensor.take_table(module + ".scales");
  const Tensor zeros = tensor.take_table(module + ".qzeros");
  const Shape& stored = tensor.codes().shape;
  require_part(scales, scales.shape.size() == 2);
  const std::int64_t groups = scales.shape[0];
  const std::int64_t rows = scales.shape[1];
  require_part(zeros, zeros.dtype == "I32" && zeros.shape.size() == 2 && zeros.shape[0] == groups);
  // A module may have other bits than the config names.
  const int named_bits = settings["bits"].integer_or(4, 2, 8);
  const std::int64_t bits = zeros.shape[1] == rows * named_bits / 32 ? named_bits : zeros.shape[1] * 32 / rows;
  require_part(zeros, bits >= 2 && bits <= 8 && zeros.shape[1] * 32 == rows * bits && (!is_awq || bits == 4));
  require_part(tensor.codes(),
               tensor.codes().dtype == "I32" && stored.size() == 2 && stored[1] == (is_awq ? rows / 8 : rows));
  tensor.set_shape({rows, is_awq ? stored[0] : stored[0] * 32 / bits});
  w.bits = static_cast<int>(bits);
  w.layout = is_awq ? CodeLayout::kAwq : CodeLayout::kGptq;
  const int named_group = settings["group_size"].integer_or(-1, -1, kWidestEncodedRow);
  w.group =
      named_group > 0 && ceil_div(w.width, named_group) == groups ? named_group : static_cast<int>(w.width / groups);
  require_part(scales, w.group > 0 && ceil_div(w.width, w.group) == groups);
  w.scale = [number = numbers_in(scales), rows](std::int64_t row, int g) { return number(g * rows + row); };
  tensor.note_scale_type(scales);
  // The first version of GPTQ stores one less than each zero.
  const unsigned lack = is_awq || settings["checkpoint_format"].string_or("gptq") == "gptq_v2" ? 0 : 1;
  w.zero = [=, stream = zeros.bytes.data()](std::int64_t row, int g) {
    const unsigned field = field_at(stream, static_cast<int>(bits), g * rows + (is_awq ? awq_position(row) : row));
    return static_cast<float>((field + lack) & ((1U << bits) - 1));
  };
  if (!is_awq) tensor.order_by(module + ".g_idx");
  std::move(tensor).finish(module + ".weight", fmt::format("{}{}", is_awq ? "AWQ" : "GPTQ", bits));
}

// compressed-tensors packs integers into words, and FP4 into bytes.
void decode_packed(TensorMap& tensors, const std::string& weight) {
  EncodedTensor tensor(tensors, weight + "_packed");
  GroupedWeights& w = tensor.weights;
  const Tensor scales = tensor.take_table(weight + "_scale");
  const std::int64_t stored = tensor.codes().shape.back();
  if (tensor.codes().dtype == "U8") {
    const bool is_nvfp4 = tensor.has(weight + "_global_scale");
    const float divisor = is_nvfp4 ? numbers_in(tensor.take_table(weight + "_global_scale"))(0) : 1;
    tensor.set_width(2 * stored);
    w.bits = 4;
    w.scale = [own = tensor.by_block(scales), divisor](std::int64_t row, int g) { return own(row, g) / divisor; };
    if (is_nvfp4) w.scale_dtype = "F32";
    tensor.set_fp4();
    std::move(tensor).finish(weight, is_nvfp4 ? "NVFP4" : "MXFP4");
    return;
  }
  const Tensor shape = tensor.take(weight + "_shape");
  const std::size_t axes = tensor.codes().shape.size();
  require_part(shape, (shape.dtype == "I64" || shape.dtype == "I32") && shape.shape == Shape(1, axes));
  tensor.set_width(shape.dtype == "I64" ? element_at<std::int64_t>(shape.bytes.data(), axes - 1)
                                        : element_at<std::int32_t>(shape.bytes.data(), axes - 1));
  const std::int64_t bits = stored * 32 / w.width;
  require_part(tensor.codes(), tensor.codes().dtype == "I32" && bits >= 1 && bits <= 8 && w.width >= 32);
  w.bits = static_cast<int>(bits);
  w.scale = tensor.by_block(scales);
  if (tensor.has(weight + "_zero_point")) {
    const Tensor zeros = tensor.take_table(weight + "_zero_point");
    const std::int64_t groups = ceil_div(w.width, w.group);
    if (zeros.dtype == "I8") {
      w.zero = [own = tensor.by_block(zeros), bits](std::int64_t row, int g) {
        return own(row, g) + static_cast<float>(1 << (bits - 1));
      };
    } else {
      require_part(zeros, zeros.dtype == "I32" && zeros.shape == Shape{ceil_div(w.rows * bits, 32), groups});
      w.zero = [=, words = zeros.bytes.data()](std::int64_t row, int g) {
        const std::int64_t first = row * bits;
        std::uint64_t field = element_at<std::uint32_t>(words, first / 32 * groups + g);
        if (first % 32 + bits > 32)
          field |= std::uint64_t{element_at<std::uint32_t>(words, (first / 32 + 1) * groups + g)} << 32;
        return static_cast<float>(field >> (first % 32) & ((1U << bits) - 1));
      };
    }
  }
  tensor.order_by(weight + "_g_idx");
  std::move(tensor).finish(weight, fmt::format("INT{}", bits));
}

// A byte for each weight: FP8, or compressed-tensors' int8.
void decode_bytes(const Json& settings, TensorMap& tensors, const std::string& weight) {
  EncodedTensor tensor(tensors, weight);
  GroupedWeights& w = tensor.weights;
  const std::string dtype = tensor.codes().dtype;
  tensor.set_shape(tensor.codes().shape);
  w.bits = 8;
  w.values = dtype == "I8" ? CodeValues::kSigned : dtype == "F8_E4M3" ? CodeValues::kE4M3 : CodeValues::kE5M2;
  Json block = settings["weight_block_size"];
  if (settings["config_groups"].is_object()) {
    settings["config_groups"].for_each_member([&](const std::string&, const Json& group) {
      if (group["weights"]["block_structure"].is_array()) block = group["weights"]["block_structure"];
    });
  }
  // Despite its name, the first is a factor too.
  w.scale =
      tensor.by_block(tensor.take_table(weight + (tensor.has(weight + "_scale_inv") ? "_scale_inv" : "_scale")), block);
  if (dtype == "I8" && tensor.has(weight + "_zero_point")) {
    w.zero = [own = tensor.by_block(tensor.take_table(weight + "_zero_point"), block)](std::int64_t row, int g) {
      return own(row, g) + 128;
    };
  }
  if (tensor.has(weight + "_g_idx")) refuse_part(tensor.take(weight + "_g_idx"));
  std::move(tensor).finish(weight, dtype == "I8" ? "INT8" : dtype);
}

// gpt-oss keeps its experts by output, though the tensor that they stand for is by input.
void decode_mxfp4_blocks(TensorMap& tensors, const std::string& weight) {
  EncodedTensor tensor(tensors, weight + "_blocks");
  const Tensor scales = tensor.take_table(weight + "_scales");
  Shape shape = tensor.codes().shape;
  require_part(tensor.codes(), tensor.codes().dtype == "U8" && shape.size() > 2 && shape.back() == 16);
  shape.pop_back();
  require_part(scales, scales.shape == shape);
  shape.back() *= 32;
  tensor.set_shape(shape);
  tensor.weights.bits = 4;
  tensor.weights.scale = tensor.by_block(scales);
  tensor.set_fp4();
  Tensor& decoded = std::move(tensor).finish(weight, "MXFP4");
  decoded = transposed(decoded);
}

void decode_mlx(const Json& all, TensorMap& tensors, const std::string& module) {
  const Json settings = all[module].is_object() ? all[module] : all;
  EncodedTensor tensor(tensors, module + ".weight");
  GroupedWeights& w = tensor.weights;
  const Tensor scales = tensor.take_table(module + ".scales");
  const std::string mode = settings["mode"].string_or("affine");
  if (mode != "affine" && mode != "mxfp4" && mode != "nvfp4" && mode != "mxfp8")
    settings["mode"].reject(
        fmt::format("is {}, which Strop does not read. {}", settings["mode"].dump(), kUseAnotherEncoding));
  w.bits = mode == "affine" ? settings["bits"].integer(1, 8) : mode == "mxfp8" ? 8 : 4;
  require_part(tensor.codes(), tensor.codes().dtype == "U32" && tensor.codes().shape.back() * 32 % w.bits == 0);
  tensor.set_width(tensor.codes().shape.back() * 32 / w.bits);
  Tensor typed = scales;
  if (mode == "nvfp4" && scales.dtype == "U8") typed.dtype = "F8_E4M3";
  w.scale = tensor.by_block(typed);
  if (mode == "affine") w.offset = tensor.by_block(tensor.take_table(module + ".biases"));
  if (mode == "mxfp8") w.values = CodeValues::kE4M3;
  if (mode.ends_with("fp4")) tensor.set_fp4();
  const std::string dtype = fmt::format("MLX_{}", mode == "affine" ? std::to_string(w.bits) : mode);
  std::move(tensor).finish(module + ".weight", dtype);
}

// MLX writes its own key, and a copy without a method under the usual one.
Json encoding_settings(const Json& config) {
  if (config["quantization"].is_object() && config["quantization"].contains("bits")) return config["quantization"];
  const Json own = config[kQuantizationKey];
  return own.is_null() && config["text_config"].is_object() ? config["text_config"][kQuantizationKey] : own;
}

void require_choice(const Json& value, std::initializer_list<std::string_view> known) {
  if (value.is_null() || std::ranges::count(known, value.string()) > 0) return;
  value.reject(fmt::format("is {}, which Strop does not read. {}", value.dump(), kUseAnotherEncoding));
}

}  // namespace

bool has_known_encoding(const Json& config) {
  const Json settings = encoding_settings(config);
  if (!settings.is_object()) return false;
  const Json method = settings["quant_method"];
  if (method.string_or("") == kQuantizationMethod) return false;
  if (method.is_null() && !settings.contains("bits"))
    settings.reject(fmt::format("names no quant_method. {}", kUseAnotherEncoding));
  require_choice(method, {"fp8", "mxfp4", "gptq", "awq", "compressed-tensors"});
  if (method.string_or("") == "gptq") require_choice(settings["checkpoint_format"], {"gptq", "gptq_v2"});
  if (method.string_or("") == "awq") require_choice(settings["version"], {"gemm", "GEMM"});
  if (method.string_or("") != "compressed-tensors") return true;
  require_choice(settings["format"],
                 {"dense", "int-quantized", "float-quantized", "naive-quantized", "pack-quantized", "mixed-precision",
                  "mxfp4-pack-quantized", "nvfp4-pack-quantized", "mxfp8-quantized"});
  require_choice(settings["sparsity_config"]["format"], {"dense"});
  if (const Json rotations = settings["transform_config"]; !rotations.is_null() && rotations.dump() != "{}")
    rotations.reject("rotates the weights' inputs, which Strop does not do. Use another quantisation");
  return true;
}

void decode_tensors(const Json& config, TensorMap& tensors) {
  const Json settings = encoding_settings(config);
  const std::string method = settings["quant_method"].string_or("mlx");
  std::vector<std::pair<std::string, std::string>> stored;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.shape.size() >= 2) stored.emplace_back(name, tensor.dtype);
  }
  for (const auto& [full_name, dtype] : stored) {
    const std::string& name = full_name;
    const auto stem = [&](std::string_view ending) { return name.substr(0, name.size() - ending.size()); };
    if (!tensors.contains(name)) continue;
    if ((method == "gptq" || method == "awq") && name.ends_with(".qweight")) {
      decode_gptq(settings, tensors, stem(".qweight"));
    } else if (method == "mlx" && name.ends_with(".weight") && dtype == "U32") {
      decode_mlx(settings, tensors, stem(".weight"));
    } else if (method == "mxfp4" && name.ends_with("_blocks")) {
      decode_mxfp4_blocks(tensors, stem("_blocks"));
    } else if (name.ends_with(".weight_packed")) {
      decode_packed(tensors, stem("_packed"));
    } else if ((dtype == "F8_E4M3" || dtype == "F8_E5M2" || dtype == "I8") &&
               (name.ends_with(".weight") || name.ends_with("_proj"))) {
      decode_bytes(settings, tensors, name);
    }
  }
}

}  // namespace strop
