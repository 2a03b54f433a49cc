#include "store/manifest.h"

#include <xxhash.h>

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/arithmetic.h"
#include "base/atomic_file.h"
#include "base/error.h"
#include "base/json.h"
#include "base/json_writer.h"
#include "base/mapped_file.h"
#include "store/layout.h"

namespace strop::store {
namespace {

constexpr std::string_view kFormatName = "strop-store";
constexpr int kMaxInt = std::numeric_limits<int>::max();

template <class Range, class Format>
std::string json_lines(const Range& items, std::string_view brackets, const Format& format) {
  std::string text(1, brackets.front());
  for (const auto& item : items) text += (text.size() == 1 ? "\n  " : ",\n  ") + format(item);
  return text + (items.empty() ? "" : "\n ") + brackets.back();
}

// The end of the file, which holds the checksum of all that precedes it.
std::string manifest_seal(std::string_view body) {
  return fmt::format(" \"checksum\": \"{:016x}\"\n}}\n", XXH3_64bits(body.data(), body.size()));
}

bool is_sealed(std::string_view text) {
  const std::size_t seal_bytes = manifest_seal("").size();
  return text.size() > seal_bytes && text.ends_with(manifest_seal(text.substr(0, text.size() - seal_bytes)));
}

Layout parse_layout(const Json& json) {
  Layout layout;
  try {
    layout.dtype = parse_dtype(json["dtype"].string());
  } catch (const Error&) {
    json["dtype"].reject("must be f32, f16, bf16 or q8");
  }
  for (const Json& tap : json["taps"].elements()) {
    layout.taps.push_back({tap["name"].string(), static_cast<std::size_t>(tap["width"].integer(1, kMaxInt))});
  }
  json["settings"].for_each_member(
      [&](const std::string& key, const Json& value) { layout.settings[key] = value.string(); });
  for (const Json& token : json["special_tokens"].elements()) {
    layout.special_tokens.push_back(token.integer(std::numeric_limits<int>::min(), kMaxInt));
  }
  if (const Json part = json["part"]; !part.is_null()) {
    layout.part = Part{part["index"].integer(0, kMaxInt), part["count"].integer(1, kMaxInt)};
  }
  layout.shard_rows = json["shard_rows"].integer(1, kMaxInt);
  return layout;
}

std::uint64_t parse_checksum(const Json& json) {
  const std::string& digits = json.string();
  std::uint64_t value = 0;
  if (digits.size() != 16 || std::from_chars(digits.data(), digits.data() + 16, value, 16).ptr != digits.data() + 16) {
    json.reject("must be 16 hexadecimal digits");
  }
  return value;
}

}  // namespace

Manifest Manifest::read(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / kManifestName;
  std::error_code error;
  if (!std::filesystem::exists(path, error) && !error) {
    fail("{}: not an activation store: {}. Name the folder that a capture or a writer made", folder.string(),
         std::filesystem::exists(folder, error) ? "it has no manifest.json" : "there is no such folder");
  }
  const MappedFile file(path);
  const Json json = Json::parse(file.text(), path.string());
  if (json["format"].string_or("") != kFormatName) {
    fail("{}: not the manifest of an activation store: its format is not \"{}\"", path.string(), kFormatName);
  }
  if (json["version"].integer() > kFormatVersion) {
    fail("{}: the store has format version {}, and this Strop reads up to version {}. Upgrade Strop", path.string(),
         json["version"].integer(), kFormatVersion);
  }
  if (!is_sealed(file.text())) {
    fail("{}: its checksum is wrong, so it was damaged or edited. Restore it from a copy", path.string());
  }

  Manifest manifest{checked_layout(parse_layout(json), path.string()),
                    static_cast<std::uint64_t>(json["rows"].integer()), json["finished"].boolean()};
  manifest.version = json["version"].integer(1, kFormatVersion);
  const Json checksums = json["shard_checksums"];
  for (std::size_t i = 0; i < checksums.size(); ++i) manifest.checksums.push_back(parse_checksum(checksums.at(i)));
  const std::size_t shard_rows = manifest.layout.shard_rows;
  if (ceil_div(manifest.rows, shard_rows) != checksums.size() ||
      (!manifest.finished && manifest.rows % shard_rows != 0)) {
    json["rows"].reject(fmt::format("does not agree with {} shards of {} rows", checksums.size(), shard_rows));
  }
  return manifest;
}

std::string Manifest::text() const {
  std::string body = "{\n";
  const auto add = [&](std::string_view key, const auto& value) { body += fmt::format(" \"{}\": {},\n", key, value); };
  add("format", compact_json(std::string(kFormatName)));
  add("version", version);
  add("dtype", compact_json(dtype_name(layout.dtype)));
  add("taps", json_lines(layout.taps, "[]", [](const Tap& tap) {
        return fmt::format(R"({{"name": {}, "width": {}}})", compact_json(tap.name), tap.width);
      }));
  add("settings", json_lines(layout.settings, "{}", [](const auto& setting) {
        return compact_json(setting.first) + ": " + compact_json(setting.second);
      }));
  add("special_tokens", json_lines(layout.special_tokens, "[]", [](int token) { return std::to_string(token); }));
  add("part",
      layout.part ? fmt::format(R"({{"index": {}, "count": {}}})", layout.part->index, layout.part->count) : "null");
  add("shard_rows", layout.shard_rows);
  add("rows", rows);
  add("finished", finished);
  add("shard_checksums",
      json_lines(checksums, "[]", [](std::uint64_t sum) { return fmt::format("\"{:016x}\"", sum); }));
  return body + manifest_seal(body);
}

void Manifest::write(const std::filesystem::path& folder) const { write_atomically(folder / kManifestName, text()); }

std::size_t Manifest::rows_in(std::size_t shard) const {
  return std::min<std::uint64_t>(layout.shard_rows, rows - shard * layout.shard_rows);
}

}  // namespace strop::store
