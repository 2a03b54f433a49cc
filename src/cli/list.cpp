#include <memory>

#include "base/error.h"
#include "cli/commands.h"
#include "cli/output.h"
#include "formats/hub_cache.h"
#include "runtime/cached_models.h"

namespace strop::cli {
namespace {

void list_cached_models(bool only_names, bool json) {
  const std::vector<CachedModel> models = cached_models();
  const std::string cache = hub_cache_folder().string();
  Report table = Report::list();
  std::string names;
  for (const CachedModel& model : models) {
    names += printable(model.name) + "\n";
    table.push(Report::record()
                   .add("name", "name", model.name)
                   .add("architecture", "architecture", model.architecture)
                   .add("bytes", "size", Report(model.bytes, Unit::kBytes))
                   .add("path", model.path.string()));
  }
  if (json) return write_report(Report::record().add("cache", cache).add("models", std::move(table)), true);
  if (only_names) return write_output(names);
  if (!models.empty()) return write_report(table, false);
  write_note(fmt::format("{} holds no model that Strop runs. `strop pull MODEL` downloads one", cache));
}

}  // namespace

void add_list(Command& parent) {
  const auto only_names = std::make_shared<bool>();
  parent
      .command("list", "Show the models that have been downloaded", "strop list",
               [only_names](bool json) { list_cached_models(*only_names, json); })
      .flag("--names", *only_names, "Print only their names, one on each line");
}

}  // namespace strop::cli
