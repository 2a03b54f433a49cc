#include "tune/tuning_writer.h"

#include <algorithm>

#include "base/atomic_file.h"
#include "base/error.h"
#include "cpu/active_tuning.h"
#include "tune/tune_device.h"

namespace strop::tune {
namespace {

using cpu::Tuning;

// The installed entries that `tuning` does not replace.
std::vector<Tuning::Entry> surviving_entries(const std::filesystem::path& installed, const Tuning& tuning) {
  Tuning old;
  try {
    old = Tuning::read(installed);
  } catch (const Error&) {
    return {};  // Absent or damaged: there is nothing to keep.
  }
  if (old.obstacle(tuning.target)) return {};
  std::erase_if(old.entries, [&](const Tuning::Entry& entry) {
    return std::ranges::find(tuning.entries, entry.matmul, &Tuning::Entry::matmul) != tuning.entries.end();
  });
  return old.entries;
}

std::string tuning_text(const Tuning& tuning) {
  Report entries = Report::list();
  for (const Tuning::Entry& entry : tuning.entries) {
    entries.push(describe(entry.matmul)
                     .add("schedule", describe(entry.schedule, tuning.target.device))
                     .add("verdict", entry.verdict));
  }
  return to_json(describe(tuning.target)
                     .add("format", Tuning::kFormat)
                     .add("version", Tuning::kVersion)
                     .add("complete", tuning.complete)
                     .add("checksum", checksum_of(tuning))
                     .add("entries", entries));
}

}  // namespace

Report describe(const cpu::Schedule& schedule, Device device) {
  if (!device_row(device).tuning.has_cache_settings) {
    return Report::record()
        .add("tile_rows", schedule.tile.rows)
        .add("tile_columns", schedule.tile.columns)
        .add("block_rows", schedule.block_rows)
        .add("block_columns", schedule.block_columns)
        .add("block_depth", schedule.block_depth)
        .add("split", cpu::split_name(schedule.split));
  }
  return Report::record()
      .add("tile_rows", schedule.tile.rows)
      .add("tile_columns", schedule.tile.columns)
      .add("columns_outer", schedule.tile.columns_outer)
      .add("prefetch", schedule.tile.prefetch)
      .add("block_rows", schedule.block_rows)
      .add("block_columns", schedule.block_columns)
      .add("block_depth", schedule.block_depth)
      .add("unpack", schedule.unpack)
      .add("split", cpu::split_name(schedule.split));
}

Report describe(const cpu::Matmul& matmul) {
  return Report::record()
      .add("weights", matmul.weights ? Report(info(*matmul.weights).name) : Report())
      .add("rows", matmul.rows)
      .add("columns", matmul.columns)
      .add("depth", matmul.depth);
}

Report describe(const cpu::TuningTarget& target) {
  return Report::record()
      .add("device", device_row(target.device).name)
      .add("cpu", target.cpu)
      .add("isa", target.isa)
      .add("threads", target.threads)
      .add("kernel_hash", target.kernel_hash);
}

std::string summarize(const cpu::Schedule& s, Device device) {
  if (!device_row(device).tuning.has_cache_settings) {
    return fmt::format("tile {}x{}, block {}x{}x{}, split {}", s.tile.rows, s.tile.columns, s.block_rows,
                       s.block_columns, s.block_depth, cpu::split_name(s.split));
  }
  return fmt::format("tile {}x{}, block {}x{}x{}, {} outer, {}, prefetch {}, split {}", s.tile.rows, s.tile.columns,
                     s.block_rows, s.block_columns, s.block_depth, s.tile.columns_outer ? "columns" : "rows",
                     s.unpack ? "unpacked" : "direct", s.tile.prefetch, cpu::split_name(s.split));
}

// 64-bit FNV-1a.
std::string fingerprint(std::string_view text) {
  std::uint64_t hash = 0xCBF29CE484222325;
  for (const unsigned char byte : text) hash = (hash ^ byte) * 0x100000001B3;
  return fmt::format("{:016x}", hash);
}

std::string checksum_of(const Tuning& tuning) {
  std::string choices;
  for (const Tuning::Entry& entry : tuning.entries) {
    choices += to_json(describe(entry.matmul)) + to_json(describe(entry.schedule, tuning.target.device));
  }
  return fingerprint(choices);
}

void write_tuning(const std::filesystem::path& path, const Tuning& tuning) {
  write_atomically(path, tuning_text(tuning));
}

void require_results_folder(const std::filesystem::path& folder, std::string_view prefix) {
  const auto require = [&](const std::string& name, std::initializer_list<std::string_view> beginnings,
                           std::string_view mark) {
    require_own_or_absent(folder / name, "tune", [&](std::string_view start) {
      return std::ranges::any_of(beginnings, [&](std::string_view text) { return start.starts_with(text); }) &&
             start.find(mark) != std::string_view::npos;
    });
  };
  require(fmt::format("{}results.json", prefix), {R"({"kind":"search",)", R"({"kind":"replay",)"}, "kernel_hash");
  require(fmt::format("{}results.md", prefix), {"# Schedule search\n", "# Replay\n"}, "## Machine");
  require("tuning.json", {"{"}, Tuning::kFormat);
}

void write_results(const std::filesystem::path& folder, const Tuning& tuning, std::string_view title,
                   const Report& markdown, const Report& json) {
  require_results_folder(folder);
  write_together({{folder / "tuning.json", tuning_text(tuning)},
                  {folder / "results.md", fmt::format("# {}\n\n{}", title, to_markdown(markdown))},
                  {folder / "results.json", to_json(json)}});
}

Report install(const std::filesystem::path& path) {
  Tuning tuning = Tuning::read(path);
  const cpu::TuningTarget here = target_here(tuning.target.device, tuning.target.threads);
  if (const auto obstacle = tuning.obstacle(here)) fail("{}: {}", path.string(), *obstacle);
  const auto installed = cpu::installed_tuning_path(here.device);
  if (!installed) fail("cannot find the user's cache, because HOME is not set. Set XDG_CACHE_HOME");
  std::erase_if(tuning.entries, [](const Tuning::Entry& entry) { return !entry.verdict; });
  const std::vector<Tuning::Entry> kept = surviving_entries(*installed, tuning);
  tuning.entries.insert(tuning.entries.end(), kept.begin(), kept.end());
  write_tuning(*installed, tuning);
  return Report::record()
      .add("path", "installed as", installed->string())
      .add("threads", "threads", tuning.target.threads)
      .add("entries", "entries", tuning.entries.size())
      .add("kept", "kept from earlier tunings", kept.size())
      .add("in_use", "found faster, and in use", std::ranges::count_if(tuning.entries, &Tuning::Entry::proven));
}

}  // namespace strop::tune
