#include "tune/tune_candidates.h"

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "text/text_file.h"
#include "tune/tune_device.h"
#include "tune/tuning_writer.h"

namespace strop::tune {
namespace {

using cpu::Matmul;
using cpu::Schedule;
using cpu::Split;

// A block that is larger than the matrix acts as one that just covers it.
Schedule trimmed(Schedule schedule, const Matmul& m) {
  schedule.block_rows = std::clamp(schedule.block_rows, 1, m.rows);
  schedule.block_columns = round_up(std::clamp(schedule.block_columns, 1, m.columns), kPanelWidth);
  schedule.block_depth = round_up(std::clamp(schedule.block_depth, 1, m.depth), kBlockDepth);
  return schedule;
}

// The shapes that fill the registers, or nearly. With one row, every shape gives the same tile.
std::vector<std::pair<int, int>> tile_shapes(const Matmul& m) {
  if (m.rows == 1) return {};
  const cpu::TileShapes& tiles = cpu::kernels().tiles;
  if (info(m.layout().format).is_float()) {
    if (tiles.float_panels > 1) return {{6, 64}, {5, 64}, {4, 64}, {6, 48}, {6, 32}};
    return {{6, 16}, {5, 16}, {4, 16}, {3, 32}, {2, 48}};
  }
  const int rows = tiles.integer_rows;
  const int columns = tiles.integer_panels * kPanelWidth;
  return {{rows, columns}, {rows - 1, columns}, {rows - 2, columns}};
}

// A misspelt key would silently time the default.
void require_known_keys(const Json& candidate, Device device) {
  const Report example = describe(Schedule{}, device);
  const auto& fields = std::get<Report::Record>(example.content());
  candidate.for_each_member([&](const std::string& key, const Json& value) {
    if (std::ranges::find(fields, key, &ReportField::key) != fields.end()) return;
    std::string known;
    for (const ReportField& field : fields) known += (known.empty() ? "" : ", ") + field.key;
    value.reject("is not a field of a schedule. Use " + known);
  });
}

}  // namespace

std::vector<Schedule> neighbours(const Matmul& m, const Schedule& from, int threads) {
  const Schedule base = trimmed(from, m);
  std::vector<Schedule> found;
  const auto vary = [&](const auto& change) {
    Schedule schedule = base;
    change(schedule);
    schedule = trimmed(schedule, m);
    const auto same = [&](const Schedule& other) { return same_schedule(other, schedule); };
    if (same(base) || std::ranges::any_of(found, same) || working_bytes(m, schedule) > cpu::kMaxWorkingBytes) return;
    found.push_back(schedule);
  };
  const auto whole_tiles = [&](int rows) { return round_up(rows, base.tile.rows); };
  const int row_share = whole_tiles(ceil_div(m.rows, threads));
  const int column_share = ceil_div(m.columns, threads);

  for (const std::pair<int, int>& shape : tile_shapes(m)) {
    vary([&](Schedule& s) { std::tie(s.tile.rows, s.tile.columns) = shape; });
  }
  vary([](Schedule& s) { s.tile.columns_outer = !s.tile.columns_outer; });
  if (m.rows > 1) vary([](Schedule& s) { s.unpack = !s.unpack; });
  const int ahead = base.tile.prefetch;
  for (const int prefetch : {0, ahead / 2, std::clamp(2 * ahead, 4, 4096), std::clamp(4 * ahead, 16, 4096)}) {
    vary([&](Schedule& s) { s.tile.prefetch = prefetch; });
  }
  for (const int rows : {m.rows, row_share, whole_tiles(ceil_div(base.block_rows, 2)), 2 * base.block_rows}) {
    vary([&](Schedule& s) { s.block_rows = rows; });
  }
  const int width = base.block_columns;
  for (const int columns : {m.columns, column_share, width / 2, 2 * width, width - kPanelWidth, width + kPanelWidth}) {
    vary([&](Schedule& s) { s.block_columns = columns; });
  }
  for (const int depth : {m.depth, base.block_depth / 2, base.block_depth * 3 / 4, 2 * base.block_depth}) {
    vary([&](Schedule& s) { s.block_depth = depth; });
  }
  if (threads == 1) return found;
  // Another split only pays with blocks that suit it.
  vary([&](Schedule& s) {
    s.split = Split::kColumns;
    s.block_rows = m.rows;
    s.block_columns = std::min(width, column_share);
  });
  if (m.rows > 1) {
    vary([&](Schedule& s) {
      s.split = Split::kRows;
      s.block_rows = std::min(base.block_rows, row_share);
    });
  }
  // Past a few million multiply-adds, one thread cannot win.
  if (!m.weights && static_cast<double>(m.rows) * m.columns * m.depth < 1e7) {
    vary([&](Schedule& s) {
      s.split = Split::kNone;
      s.block_rows = m.rows;
    });
  }
  return found;
}

std::vector<std::vector<Schedule>> read_config(const std::string& path, const std::vector<Matmul>& matmuls,
                                               const cpu::TuningTarget& target) {
  constexpr std::size_t kMostCandidates = 10'000;
  const Json document = Json::parse(read_text(path), path);
  const Json list = document.is_object() ? document["candidates"] : document;
  if (!list.is_array() || list.size() == 0 || list.size() > kMostCandidates) {
    list.reject(fmt::format(R"(must be a list of 1 to {} schedules, such as [{{"tile_rows": 4}}])", kMostCandidates));
  }
  std::vector<std::vector<Schedule>> candidates(matmuls.size());
  for (const Json& candidate : list.elements()) {
    require_known_keys(candidate, target.device);
    for (std::size_t i = 0; i < matmuls.size(); ++i) {
      const Schedule untuned = untuned_for(target, matmuls[i]);
      candidates[i].push_back(cpu::read_schedule(candidate, &untuned, target.device));
    }
  }
  return candidates;
}

std::optional<Matmul> parse_shape(std::string_view text) {
  Matmul matmul{};
  const char* next = text.data();
  const char* const end = next + text.size();
  for (int* size : {&matmul.rows, &matmul.columns, &matmul.depth}) {
    if (size != &matmul.rows) {
      if (next == end || (*next != 'x' && *next != 'X')) return std::nullopt;
      ++next;
    }
    next = std::from_chars(next, end, *size).ptr;
  }
  return next == end && matmul.in_range() ? std::optional(matmul) : std::nullopt;
}

}  // namespace strop::tune
