#include "formats/safetensors.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <set>
#include <string_view>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/json_writer.h"
#include "formats/other_formats.h"

namespace strop {
namespace {

constexpr std::size_t kLengthBytes = 8;
constexpr std::uint64_t kMaxHeaderBytes = 100'000'000;
constexpr std::string_view kRemedy = "Download the file again";

constexpr auto kDtypeBits = std::to_array<std::pair<std::string_view, int>>(
    {{"F4", 4},      {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"BOOL", 8},        {"U8", 8},          {"I8", 8},
     {"F8_E5M2", 8}, {"F8_E4M3", 8}, {"F8_E8M0", 8}, {"F8_E5M2FNUZ", 8}, {"F8_E4M3FNUZ", 8}, {"I16", 16},
     {"U16", 16},    {"F16", 16},    {"BF16", 16},   {"I32", 32},        {"U32", 32},        {"F32", 32},
     {"C64", 64},    {"F64", 64},    {"I64", 64},    {"U64", 64}});

// 0 if the format has no such type.
int dtype_bits(std::string_view dtype) {
  for (const auto& [name, bits] : kDtypeBits) {
    if (name == dtype) return bits;
  }
  return 0;
}

struct Entry {
  Tensor tensor;
  std::uint64_t begin;
  std::uint64_t end;
};

std::string_view header_text(std::string_view content, const std::string& file) {
  refuse_other_format(content, file);
  if (content.size() < kLengthBytes) {
    fail("{}: the file is truncated: {} bytes are too few for a safetensors header. {}", file, content.size(), kRemedy);
  }
  std::uint64_t length = 0;
  for (std::size_t i = 0; i < kLengthBytes; ++i) {
    length |= std::uint64_t{static_cast<unsigned char>(content[i])} << (8 * i);
  }
  if (length > kMaxHeaderBytes) {
    fail("{}: not a safetensors file: its header length is {}, and the limit is {}. {}", file, length, kMaxHeaderBytes,
         kRemedy);
  }
  if (length > content.size() - kLengthBytes) {
    fail("{}: the file is truncated, perhaps half-downloaded: its header needs {} bytes, and it has {}. {}", file,
         kLengthBytes + length, content.size(), kRemedy);
  }
  return content.substr(kLengthBytes, length);
}

// The JSON parser keeps the last of two equal keys and says nothing. `json` is known to be valid.
void refuse_duplicate_keys(std::string_view json, const std::string& file) {
  std::vector<std::set<std::string>> open_objects;
  std::string_view quoted;
  for (std::size_t i = 0; i < json.size(); ++i) {
    if (json[i] == '"') {
      const std::size_t start = i;
      for (++i; json[i] != '"'; ++i) i += json[i] == '\\' ? 1 : 0;
      quoted = json.substr(start, i + 1 - start);
    } else if (json[i] == '{') {
      open_objects.emplace_back();
    } else if (json[i] == '}') {
      open_objects.pop_back();
    } else if (json[i] == ':' && !open_objects.back().insert(Json::parse(quoted, file).string()).second) {
      fail("{}: its header has the duplicate key {}. {}", file, quoted, kRemedy);
    }
  }
}

Json parse_header(std::string_view text, const std::string& file) {
  // The parser would skip a byte-order mark and stop at a zero byte; the format allows neither.
  if (text.starts_with('\xEF') || text.find('\0') != std::string_view::npos) {
    fail("{}: its header is not valid JSON. {}", file, kRemedy);
  }
  Json header = Json::parse(text, file + " (header)");
  if (!header.is_object()) fail("{}: its header is not a JSON object. {}", file, kRemedy);
  refuse_duplicate_keys(text, file);
  return header;
}

std::int64_t non_negative(const Json& number) {
  if (number.integer() < 0) number.reject(fmt::format("must not be negative, found {}", number.integer()));
  return number.integer();
}

Entry parse_entry(const std::string& name, const Json& json, const std::string& file) {
  Tensor tensor{.name = name, .file = file, .dtype = json["dtype"].string()};
  std::int64_t bits = dtype_bits(tensor.dtype);
  if (bits == 0) fail("{}: tensor {} has the unknown dtype {}. {}", file, name, tensor.dtype, kRemedy);

  const Json shape = json["shape"];
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    tensor.shape.push_back(non_negative(shape.at(axis)));
    const auto product = checked_multiply(bits, tensor.shape.back());
    if (!product) fail("{}: the shape of tensor {} overflows 64 bits. {}", file, name, kRemedy);
    bits = *product;
  }
  if (bits % 8 != 0) fail("{}: tensor {} ends inside a byte. {}", file, name, kRemedy);

  const Json offsets = json["data_offsets"];
  if (offsets.size() != 2) offsets.reject(fmt::format("must have 2 entries, found {}", offsets.size()));
  const std::int64_t begin = non_negative(offsets.at(0));
  const std::int64_t end = non_negative(offsets.at(1));
  if (end - begin != bits / 8) {
    fail("{}: the shape and dtype of tensor {} need {} bytes, and its data_offsets span {}. {}", file, name, bits / 8,
         end - begin, kRemedy);
  }
  return {std::move(tensor), static_cast<std::uint64_t>(begin), static_cast<std::uint64_t>(end)};
}

void check_layout(const std::vector<Entry>& entries, std::size_t data_start, std::size_t file_size,
                  const std::string& file) {
  std::uint64_t covered = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != covered) {
      fail("{}: tensor {} {}: its data_offsets start at {}, not {}. {}", file, entry.tensor.name,
           entry.begin < covered ? "overlaps another" : "follows a gap", entry.begin, covered, kRemedy);
    }
    covered = entry.end;
  }
  const std::uint64_t expected = data_start + covered;
  if (expected > file_size) {
    fail("{}: the file is truncated, perhaps half-downloaded: its header describes {} bytes, and it has {}. {}", file,
         expected, file_size, kRemedy);
  }
  if (expected < file_size) {
    fail("{}: {} trailing bytes follow the last tensor. {}", file, file_size - expected, kRemedy);
  }
}

}  // namespace

std::vector<Tensor> parse_safetensors(std::span<const std::byte> bytes, const std::string& file) {
  const std::string_view text = header_text({reinterpret_cast<const char*>(bytes.data()), bytes.size()}, file);
  std::vector<Entry> entries;
  parse_header(text, file).for_each_member([&](const std::string& name, const Json& value) {
    if (name != "__metadata__") {
      entries.push_back(parse_entry(name, value, file));
    } else if (!value.is_null()) {
      value.for_each_member([](const std::string&, const Json& item) { item.string(); });
    }
  });
  std::sort(entries.begin(), entries.end(),
            [](const Entry& a, const Entry& b) { return std::pair(a.begin, a.end) < std::pair(b.begin, b.end); });

  const std::size_t data_start = kLengthBytes + text.size();
  check_layout(entries, data_start, bytes.size(), file);
  std::vector<Tensor> tensors;
  tensors.reserve(entries.size());
  for (Entry& entry : entries) {
    entry.tensor.bytes = bytes.subspan(data_start + entry.begin, entry.end - entry.begin);
    entry.tensor.offset = data_start + entry.begin;
    tensors.push_back(std::move(entry.tensor));
  }
  return tensors;
}

std::uint64_t TensorSpec::bytes() const {
  std::uint64_t bits = dtype_bits(dtype);
  if (bits == 0) fail("tensor {} has the unknown dtype {}", name, dtype);
  for (const std::int64_t length : shape) {
    const auto product = checked_multiply(bits, length);
    if (!product || length < 0) fail("the shape of tensor {} overflows 64 bits", name);
    bits = *product;
  }
  return bits / 8;
}

std::string safetensors_header(std::span<const TensorSpec> tensors, const std::map<std::string, std::string>& metadata,
                               std::size_t alignment) {
  Report members = Report::record();
  if (!metadata.empty()) {
    Report notes = Report::record();
    for (const auto& [key, value] : metadata) notes.add(key, value);
    members.add("__metadata__", notes);
  }
  std::uint64_t offset = 0;
  for (const TensorSpec& tensor : tensors) {
    members.add(tensor.name, Report::record()
                                 .add("dtype", tensor.dtype)
                                 .add("shape", Report::list(tensor.shape))
                                 .add("data_offsets", Report::list().push(offset).push(offset + tensor.bytes())));
    offset += tensor.bytes();
  }

  std::string header = std::string(kLengthBytes, '\0') + compact_json(members);
  header.resize(round_up(header.size(), alignment), ' ');
  const std::uint64_t length = header.size() - kLengthBytes;
  for (std::size_t i = 0; i < kLengthBytes; ++i) header[i] = static_cast<char>(length >> (8 * i));
  return header;
}

}  // namespace strop
