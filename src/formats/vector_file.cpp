#include "formats/vector_file.h"

#include <cstring>

#include "base/error.h"
#include "base/float16.h"
#include "base/mapped_file.h"
#include "formats/gguf_file.h"
#include "formats/npy.h"

namespace strop {
namespace {

template <class Element>
std::vector<float> floats_from(const Tensor& tensor) {
  // No product of a damaged shape can overflow this way.
  double count = 1;
  for (const std::int64_t size : tensor.shape) count *= static_cast<double>(size);
  if (count < 0 || count * sizeof(Element) > static_cast<double>(tensor.bytes.size()))
    fail("{}: it ends before its values do. Save it again", tensor.file);
  std::vector<float> values(static_cast<std::size_t>(count));
  for (std::size_t i = 0; i < values.size(); ++i) {
    Element element;
    std::memcpy(&element, tensor.bytes.data() + i * sizeof element, sizeof element);
    if constexpr (std::is_same_v<Element, double>) {
      values[i] = static_cast<float>(element);
    } else {
      values[i] = to_float(element);
    }
  }
  return values;
}

std::vector<float> plain_floats(const Tensor& tensor) {
  if (tensor.dtype == "F32") return floats_from<float>(tensor);
  if (tensor.dtype == "F64") return floats_from<double>(tensor);
  if (tensor.dtype == "F16") return floats_from<F16>(tensor);
  if (tensor.dtype == "BF16") return floats_from<BF16>(tensor);
  fail("{}: it holds values of type {}. Save them as float32", tensor.file, tensor.dtype);
}

std::vector<Tensor> gguf_vectors(std::span<const std::byte> bytes, const std::string& file) {
  const GgufHeader header(bytes, file);
  const auto after = [](std::span<const std::byte> all, std::uint64_t count) {
    return all.subspan(std::min<std::uint64_t>(count, all.size()));
  };
  std::vector<Tensor> tensors;
  for (const GgufEntry& entry : header.entries()) {
    tensors.push_back({.name = entry.name,
                       .file = file,
                       .dtype = entry.type == 0 ? "F32" : fmt::format("number {}", entry.type),
                       .shape = entry.shape,
                       .bytes = after(after(bytes, header.data_start()), entry.offset)});
  }
  return tensors;
}

}  // namespace

std::vector<NamedFloats> read_vector_file(const std::filesystem::path& path) {
  const File file(path);
  const MappedFile mapped(file);
  const std::string name = path.string();
  if (mapped.text().starts_with("PK\x03\x04"))
    fail("{}: it is an archive, as torch.save and np.savez write. Save the vector with np.save or safetensors", name);
  const std::vector<Tensor> tensors = is_npy(mapped.text()) ? std::vector{parse_npy(mapped.bytes(), name)}
                                      : is_gguf_file(path)  ? gguf_vectors(mapped.bytes(), name)
                                                            : parse_safetensors(mapped.bytes(), name);
  std::vector<NamedFloats> vectors;
  for (const Tensor& tensor : tensors)
    vectors.push_back({tensor.name, {tensor.shape.begin(), tensor.shape.end()}, plain_floats(tensor)});
  mapped.require_unchanged(file);
  return vectors;
}

}  // namespace strop
