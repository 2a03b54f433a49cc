#include "store/store_summary.h"

#include "base/error.h"
#include "store/reader_state.h"

namespace strop {

Report describe_store(const store::Reader& reader) {
  const store::Layout& layout = reader.layout();
  Report taps = Report::list();
  for (const auto& [name, width] : layout.taps) {
    taps.push(Report::record().add("name", "name", name).add("width", "width", width));
  }
  Report report = Report::record()
                      .add("path", "store", reader.folder().string())
                      .add("version", "format version", reader.state().manifest.version)
                      .add("finished", "finished", reader.finished())
                      .add("rows", "rows", reader.rows())
                      .add("dtype", "type", store::dtype_name(layout.dtype))
                      .add("bytes", "size", {reader.bytes(), Unit::kBytes})
                      .add("shards", "shards", reader.shards())
                      .add("shard_rows", "rows in a shard", layout.shard_rows)
                      .add("special_tokens", Report::list(layout.special_tokens));
  if (layout.part) report.add("part", "part", fmt::format("{}/{}", layout.part->index, layout.part->count));
  report.add("taps", "Taps", taps);
  Report settings = Report::record();
  for (const auto& [key, value] : layout.settings) settings.add(key, printable(key), value);
  return report.add("settings", layout.settings.empty() ? "" : "Settings", settings);
}

}  // namespace strop
