#include "formats/gguf_file.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/file.h"
#include "base/json_writer.h"

namespace strop {
namespace {

constexpr std::string_view kGgufMagic = "GGUF";
constexpr std::uint64_t kMostGgufKeys = 1 << 16;
constexpr std::uint64_t kMostGgufTensors = 1 << 16;
constexpr std::uint64_t kMostGgufAxes = 4;
constexpr std::uint64_t kLongestGgufName = 1024;
constexpr std::uint64_t kLongestGgufList = 1 << 24;
constexpr std::uint64_t kLargestGgufHeader = 1 << 28;
constexpr std::int64_t kLongestGgufAxis = std::numeric_limits<int>::max();
// What goes into the JSON of the metadata. Anything longer is a vocabulary, or nothing that Strop reads.
constexpr std::size_t kLongestShortList = 4096;
constexpr std::size_t kLongestShortString = 1 << 20;
constexpr std::size_t kMostShortValues = 1 << 20;

enum GgufValueType : std::uint32_t {
  kGgufU8,
  kGgufI8,
  kGgufU16,
  kGgufI16,
  kGgufU32,
  kGgufI32,
  kGgufF32,
  kGgufBool,
  kGgufString,
  kGgufList,
  kGgufU64,
  kGgufI64,
  kGgufF64,
};
// A string has at least its length.
constexpr std::size_t kLeastValueBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 8, 12, 8, 8, 8};

class GgufCursor {
 public:
  GgufCursor(std::span<const std::byte> bytes, const std::string& file) : bytes_(bytes), file_(file) {}

  std::size_t position() const { return position_; }
  std::span<const std::byte> since(std::size_t start) const { return bytes_.subspan(start, position_ - start); }

  [[noreturn]] void refuse(std::string_view problem) const { fail("{}: {}. Download the file again", file_, problem); }

  /// Whether that many items can follow.
  void expect(std::uint64_t count, std::size_t item_bytes) const {
    if (count > (bytes_.size() - position_) / item_bytes) {
      refuse(fmt::format("the file is truncated, perhaps half-downloaded: its header goes on past its {} bytes",
                         bytes_.size()));
    }
    if (position_ + count * item_bytes > kLargestGgufHeader)
      refuse(fmt::format("its header is over the limit of {} MiB", kLargestGgufHeader >> 20));
  }

  std::string_view take(std::uint64_t size) {
    expect(size, 1);
    return {reinterpret_cast<const char*>(bytes_.data()) + std::exchange(position_, position_ + size), size};
  }

  template <class T>
  T next() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }

  std::uint64_t count(std::uint64_t value, std::uint64_t limit, std::string_view what) const {
    if (value > limit) refuse(fmt::format("its header counts {} {}, and the limit is {}", value, what, limit));
    return value;
  }

  std::string_view string() { return take(next<std::uint64_t>()); }
  std::string name() { return std::string(take(count(next<std::uint64_t>(), kLongestGgufName, "bytes in a name"))); }

  std::uint32_t value_type(const std::string& key) {
    const auto type = next<std::uint32_t>();
    if (type > kGgufF64) refuse(fmt::format("the key {} has the unknown value type {}", printable(key), type));
    return type;
  }

  /// Of a type that is neither a string nor a list.
  double number(std::uint32_t type) {
    switch (type) {
      case kGgufI8:
        return next<std::int8_t>();
      case kGgufU16:
        return next<std::uint16_t>();
      case kGgufI16:
        return next<std::int16_t>();
      case kGgufU32:
        return next<std::uint32_t>();
      case kGgufI32:
        return next<std::int32_t>();
      case kGgufF32:
        return next<float>();
      case kGgufU64:
        return static_cast<double>(next<std::uint64_t>());
      case kGgufI64:
        return static_cast<double>(next<std::int64_t>());
      case kGgufF64:
        return next<double>();
      default:
        return next<std::uint8_t>();
    }
  }

  // What JSON cannot hold becomes a value of another type, so that only a key which is used is refused.
  Report value(std::uint32_t type) {
    if (type == kGgufString) {
      const std::string_view text = string();
      return text.size() <= kLongestShortString ? Report(std::string(text))
                                                : Report::record().add("bytes", text.size());
    }
    const double found = number(type);
    if (type == kGgufBool) return found != 0;
    if (!std::isfinite(found)) return fmt::format("{}", found);
    const bool is_whole = type != kGgufF32 && type != kGgufF64 && std::fabs(found) < 0x1p53;
    return is_whole ? Report(static_cast<std::int64_t>(found)) : Report(found);
  }

  GgufList list(const std::string& key) {
    const std::uint32_t type = value_type(key);
    if (type == kGgufList) refuse(fmt::format("the key {} holds lists in a list", printable(key)));
    const std::uint64_t size = count(next<std::uint64_t>(), kLongestGgufList, "items in a list");
    expect(size, kLeastValueBytes[type]);
    const std::size_t start = position_;
    if (type != kGgufString) take(size * kLeastValueBytes[type]);
    for (std::uint64_t i = 0; type == kGgufString && i < size; ++i) string();
    return {.type = type, .size = size, .bytes = since(start)};
  }

 private:
  std::span<const std::byte> bytes_;
  const std::string& file_;
  std::size_t position_ = 0;
};

void read_gguf_version(GgufCursor& cursor, const std::string& file) {
  if (cursor.take(kGgufMagic.size()) != kGgufMagic) cursor.refuse("this is not a GGUF file");
  const auto version = cursor.next<std::uint32_t>();
  if (version != 0 && (version & 0xFFFFU) == 0) {
    fail("{}: this GGUF file is big-endian, which Strop does not read. Use the little-endian one", file);
  }
  if (version != 2 && version != 3) {
    fail("{}: this is GGUF version {}, and Strop reads versions 2 and 3. {}", file, version,
         version < 2 ? "Convert the model again" : "Update Strop");
  }
}

GgufEntry read_gguf_entry(GgufCursor& cursor) {
  GgufEntry entry{.name = printable(cursor.name())};
  entry.shape.resize(cursor.count(cursor.next<std::uint32_t>(), kMostGgufAxes, "axes of a tensor"));
  for (auto axis = entry.shape.rbegin(); axis != entry.shape.rend(); ++axis) {
    *axis = cursor.next<std::int64_t>();
    if (*axis < 1 || *axis > kLongestGgufAxis) {
      cursor.refuse(fmt::format("tensor {} has an axis of {}, not from 1 to {}", entry.name, *axis, kLongestGgufAxis));
    }
  }
  if (entry.shape.empty()) entry.shape = {1};
  entry.type = cursor.next<std::uint32_t>();
  entry.offset = cursor.next<std::uint64_t>();
  return entry;
}

}  // namespace

GgufHeader::GgufHeader(std::span<const std::byte> bytes, std::string file) : file_(std::move(file)) {
  GgufCursor cursor(bytes, file_);
  read_gguf_version(cursor, file_);
  const std::uint64_t tensors = cursor.count(cursor.next<std::uint64_t>(), kMostGgufTensors, "tensors");
  const std::uint64_t keys = cursor.count(cursor.next<std::uint64_t>(), kMostGgufKeys, "keys");

  Report values = Report::record();
  std::set<std::string> seen;
  std::size_t short_values = 0;
  for (std::uint64_t i = 0; i < keys; ++i) {
    const std::string key = cursor.name();
    if (!seen.insert(key).second) cursor.refuse(fmt::format("its header has the key {} twice", printable(key)));
    if (const std::uint32_t type = cursor.value_type(key); type != kGgufList) {
      values.add(key, cursor.value(type));
      continue;
    }
    const GgufList& list = lists_[key] = cursor.list(key);
    if (list.size > kLongestShortList) {
      values.add(key, Report::record().add("items", list.size));
      continue;
    }
    cursor.count(short_values += list.size, kMostShortValues, "items in short lists");
    Report items = Report::list();
    GgufCursor inside(list.bytes, file_);
    for (std::size_t item = 0; item < list.size; ++item) items.push(inside.value(list.type));
    values.add(key, std::move(items));
  }
  metadata_ = as_json(values, file_);

  while (entries_.size() < tensors) entries_.push_back(read_gguf_entry(cursor));
  const Json alignment = metadata_["general.alignment"];
  const auto multiple = static_cast<unsigned>(alignment.integer_or(32, 1, 1 << 30));
  if (!std::has_single_bit(multiple)) alignment.reject("must be a power of two");
  data_start_ = round_up(cursor.position(), multiple);
}

std::vector<std::string_view> GgufHeader::strings(std::string_view key) const {
  if (!metadata_.contains(key)) return {};
  const auto list = lists_.find(key);
  if (list == lists_.end() || list->second.type != kGgufString) metadata_[key].reject("must be a list of strings");
  GgufCursor cursor(list->second.bytes, file_);
  std::vector<std::string_view> items(list->second.size);
  for (std::string_view& item : items) item = cursor.string();
  return items;
}

std::vector<double> GgufHeader::numbers(std::string_view key) const {
  if (!metadata_.contains(key)) return {};
  const auto list = lists_.find(key);
  if (list == lists_.end() || list->second.type == kGgufString) metadata_[key].reject("must be a list of numbers");
  GgufCursor cursor(list->second.bytes, file_);
  std::vector<double> items(list->second.size);
  for (double& item : items) item = cursor.number(list->second.type);
  return items;
}

bool is_gguf_file(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  try {
    char magic[kGgufMagic.size()];
    File(path).read(0, std::as_writable_bytes(std::span(magic)));
    return std::string_view(magic, sizeof magic) == kGgufMagic;
  } catch (const Error&) {
    return false;
  }
}

}  // namespace strop
