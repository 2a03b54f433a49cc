#include "cpu/tuning.h"

#include <algorithm>
#include <limits>

#include "base/error.h"
#include "base/system.h"
#include "program/device_row.h"
#include "text/text_file.h"

namespace strop::cpu {
namespace {

constexpr int kMaxTile = 256;
constexpr int kMaxPrefetch = 1 << 16;

// These go into messages.
std::string read_label(const Json& value) {
  const std::string& text = value.string();
  if (text.size() > 200) value.reject("is too long");
  return text;
}

WeightFormat read_format(const Json& value) {
  for (int index = 0; index < kWeightFormats; ++index) {
    const auto format = static_cast<WeightFormat>(index);
    if (value.string() == info(format).name) return format;
  }
  value.reject(fmt::format("is \"{}\", a weight format that this Strop does not know", read_label(value)));
}

Split read_split(const Json& value) {
  for (const Split split : {Split::kColumns, Split::kRows, Split::kNone}) {
    if (value.string() == split_name(split)) return split;
  }
  value.reject(fmt::format(R"(must be "columns", "rows" or "none", found "{}")", read_label(value)));
}

int read_multiple(const Json& value, int step, int most) {
  const int number = value.integer(step, most);
  if (number % step != 0) value.reject(fmt::format("must be a multiple of {}, found {}", step, number));
  return number;
}

strop::Device read_device(const Json& value) {
  const std::string name = value.string_or("cpu");
  for (const DeviceRow* row : device_rows()) {
    if (name == row->name) return row->device;
  }
  value.reject("must be " + device_names());
}

Tuning::Entry read_entry(const Json& value, strop::Device device) {
  Tuning::Entry entry{read_matmul(value), read_schedule(value["schedule"], nullptr, device)};
  if (const DeviceRow& row = device_row(device); entry.matmul.weights && !row.tuning.tunes_models) {
    value["weights"].reject(fmt::format("must be null for a {}", row.noun));
  }
  if (working_bytes(entry.matmul, entry.schedule) > kMaxWorkingBytes) {
    value["schedule"].reject(fmt::format("needs more than {} MiB of scratch memory", kMaxWorkingBytes >> 20));
  }
  if (!value["verdict"].is_null()) entry.verdict = read_label(value["verdict"]);
  return entry;
}

Tuning read_document(const Json& document) {
  if (document["format"].string_or("") != Tuning::kFormat) {
    document["format"].reject(fmt::format("is not \"{}\", so this is not a tuning.json", Tuning::kFormat));
  }
  const int version = document["version"].integer(1, std::numeric_limits<int>::max());
  if (version > Tuning::kVersion) document["version"].reject(fmt::format("is {}, which needs a newer Strop", version));
  Tuning tuning{.target = TuningTarget::read(document),
                .complete = document["complete"].boolean(),
                .checksum = document["checksum"].string_or("")};
  for (const Json& entry : document["entries"].elements()) {
    tuning.entries.push_back(read_entry(entry, tuning.target.device));
  }
  return tuning;
}

}  // namespace

TuningTarget TuningTarget::here(int threads) { return {cpu_name(), kernels().name, threads, cpu::kernel_hash()}; }

TuningTarget TuningTarget::read(const Json& document) {
  return {read_label(document["cpu"]), read_label(document["isa"]),
          document["threads"].integer(1, ThreadPool::kMaxThreads), read_label(document["kernel_hash"]),
          read_device(document["device"])};
}

std::optional<std::string> TuningTarget::difference(const TuningTarget& actual) const {
  if (device != actual.device || cpu != actual.cpu) {
    const char* kind = device != actual.device ? "device" : device_row(device).noun;
    return fmt::format("another {} ({}, not {})", kind, cpu, actual.cpu);
  }
  if (isa != actual.isa) return fmt::format("another ISA ({}, not {})", isa, actual.isa);
  if (kernel_hash != actual.kernel_hash) {
    return fmt::format("another build (kernel hash {}, not {})", kernel_hash, actual.kernel_hash);
  }
  if (threads != actual.threads) return fmt::format("another number of threads ({}, not {})", threads, actual.threads);
  return std::nullopt;
}

Tuning Tuning::read(const std::filesystem::path& path) {
  try {
    return read_document(Json::parse(read_stored_text(path), path));
  } catch (const Error& error) {
    // The JSON reader's own remedy is meant for downloaded files.
    const std::string_view message = error.what();
    fail("{}. `strop tune search` makes a new tuning", message.substr(0, message.rfind(". Repair the file")));
  }
}

std::optional<std::string> Tuning::obstacle(const TuningTarget& actual) const {
  if (const auto difference = target.difference(actual)) {
    return fmt::format("it is stale: it was made for {}. Run `strop tune search` again", *difference);
  }
  if (!complete) return "its search is unfinished. Repeat the `strop tune search` command to resume it";
  if (std::ranges::none_of(entries, [](const Entry& entry) { return entry.verdict.has_value(); })) {
    return "it has not been replayed. Run `strop tune replay`, and use the tuning.json which that writes";
  }
  return std::nullopt;
}

Matmul read_matmul(const Json& value) {
  const auto size = [&](const char* key) { return value[key].integer(1, Matmul::kMaxSize); };
  Matmul matmul{size("rows"), size("columns"), size("depth")};
  if (!value["weights"].is_null()) matmul.weights = read_format(value["weights"]);
  if (!matmul.in_range()) value.reject("has a matrix of more than 2^31 elements");
  return matmul;
}

Schedule read_schedule(const Json& value, const Schedule* base, strop::Device device) {
  const DeviceTuning& form = device_row(device).tuning;
  Schedule schedule = base == nullptr ? Schedule{} : *base;
  const auto given = [&](const char* key) { return base == nullptr || !value[key].is_null(); };
  const auto read_size = [&](const char* key, int step, int most, int& field) {
    if (given(key)) field = read_multiple(value[key], step, most);
  };
  read_size("tile_rows", 1, kMaxTile, schedule.tile.rows);
  read_size("tile_columns", form.tile_columns_step, kMaxTile, schedule.tile.columns);
  read_size("block_rows", 1, Matmul::kMaxSize, schedule.block_rows);
  read_size("block_columns", kPanelWidth, Matmul::kMaxSize, schedule.block_columns);
  read_size("block_depth", form.block_depth_step, Matmul::kMaxSize, schedule.block_depth);
  if (given("split")) schedule.split = read_split(value["split"]);
  if (!form.has_cache_settings) return schedule;
  if (given("prefetch")) schedule.tile.prefetch = value["prefetch"].integer(0, kMaxPrefetch);
  if (given("columns_outer")) schedule.tile.columns_outer = value["columns_outer"].boolean();
  if (given("unpack")) schedule.unpack = value["unpack"].boolean();
  return schedule;
}

const char* split_name(Split split) {
  return split == Split::kColumns ? "columns" : split == Split::kRows ? "rows" : "none";
}

}  // namespace strop::cpu
