#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"

// The GGUF container: metadata, and a directory of tensors. docs/reference/gguf.md states the limits.
namespace strop {

/// A list in the metadata, left where it lies in the file.
struct GgufList {
  std::uint32_t type = 0;
  std::size_t size = 0;
  std::span<const std::byte> bytes;
};

struct GgufEntry {
  std::string name;
  std::vector<std::int64_t> shape;  ///< outermost first, as in safetensors
  std::uint32_t type = 0;
  std::uint64_t offset = 0;  ///< from the start of the data
};

/// Everything before the tensors' data. It points into the bytes that it was parsed from.
class GgufHeader {
 public:
  /// `file` names the bytes in errors.
  GgufHeader(std::span<const std::byte> bytes, std::string file);

  const std::string& file() const { return file_; }
  /// An object of all keys. A list as long as a vocabulary is only in strings() and numbers().
  const Json& metadata() const { return metadata_; }
  /// These two are empty if there is no such list.
  std::vector<std::string_view> strings(std::string_view key) const;
  std::vector<double> numbers(std::string_view key) const;

  /// Their types and places have not been checked.
  const std::vector<GgufEntry>& entries() const { return entries_; }
  std::uint64_t data_start() const { return data_start_; }

 private:
  std::string file_;
  Json metadata_;
  std::map<std::string, GgufList, std::less<>> lists_;
  std::vector<GgufEntry> entries_;
  std::uint64_t data_start_ = 0;
};

/// By its first bytes, since Ollama's files have no extension. False for a folder or an unreadable file.
bool is_gguf_file(const std::filesystem::path& path);

}  // namespace strop
