#include "runtime/edited_program.h"

#include <algorithm>
#include <map>

namespace strop {
namespace {

void copy_asked_rows(const float* all, std::size_t width, std::span<const Segment> segments, float* asked) {
  for (const Segment& segment : segments) {
    const std::size_t skipped = segment.gives_first_rows ? 0 : segment.rows - segment.last_rows;
    asked = std::copy_n(all + skipped * width, segment.last_rows * width, asked);
    all += segment.rows * width;
  }
}

}  // namespace

std::vector<SiteUse> site_uses(const ModelGraph& model, std::span<const EditedSegment> segments,
                               std::span<const ValueId> outputs) {
  std::vector<SiteUse> uses;
  const auto use = [&](int site) -> SiteUse& {
    const auto place = std::ranges::lower_bound(uses, site, {}, &SiteUse::site);
    return place != uses.end() && place->site == site ? *place : *uses.insert(place, {.site = site});
  };
  if (segments.empty()) return uses;
  // Only a site's op makes a value of what comes before it.
  for (const ValueId output : outputs) {
    const auto site = std::ranges::lower_bound(model.edit_sites, output, {}, &EditSite::before);
    if (site != model.edit_sites.end() && site->before == output)
      use(static_cast<int>(site - model.edit_sites.begin())).has_op = true;
  }
  for (const EditedSegment& segment : segments) {
    if (segment.edits == nullptr) continue;
    for (const BoundEdit& edit : segment.edits->all()) {
      const EditTarget& target = edit.target();
      if (!edit.touches(segment.rows.position, segment.rows.rows)) continue;
      (segment.edits->needs_host(target.site) ? use(target.site).pauses : use(target.site).has_op) = true;
      if (target.rejoin_site != kAbsent) use(target.rejoin_site).has_op = true;
    }
  }
  return uses;
}

EditedProgram::EditedProgram(const ModelGraph& model, Backend& backend, const ProgramRequest& request,
                             std::span<const SiteUse> uses)
    : model_(model),
      keys_(request.keys),
      outputs_(request.outputs),
      uses_(uses.begin(), uses.end()),
      staged_(compile_stages(model.graph, request, model.edit_sites, uses)) {
  for (Stage& stage : staged_.stages) executables_.push_back(backend.prepare(std::move(stage.program)));
}

void EditedProgram::supply(int site, std::span<const EditedSegment> segments, float* keep, float* addend) const {
  const std::size_t columns = width(model_.edit_sites[site].value);
  const bool rejoins = model_.edit_sites[site].rejoined != kAbsent;
  for (const auto& [edits, segment] : segments) {
    const SiteRows rows{.segment = segment, .width = columns};
    const int count = segment.rows;
    std::fill_n(keep, count * columns, 1.0F);
    // Adding minus zero changes no bit, not even a zero's sign.
    std::fill_n(addend, count * columns, -0.0F);
    if (edits != nullptr && rejoins) {
      for (const BoundEdit& edit : edits->all()) {
        if (edit.target().rejoin_site == site) edit.mark(rows, keep, addend);
      }
    } else if (edits != nullptr && !edits->needs_host(site)) {
      for (const BoundEdit& edit : edits->at(site)) edit.compose(rows, keep, addend);
    }
    keep += count * columns;
    addend += count * columns;
  }
}

void EditedProgram::edit_on_host(int site, std::span<const EditedSegment> segments, float* values,
                                 const BoundEdits*& culprit) const {
  const std::size_t columns = width(model_.edit_sites[site].value);
  for (const auto& [edits, segment] : segments) {
    if (edits != nullptr && edits->needs_host(site)) {
      culprit = edits;
      for (const BoundEdit& edit : edits->at(site)) edit.apply({.segment = segment, .width = columns}, values);
      culprit = nullptr;
    }
    values += segment.rows * columns;
  }
}

void EditedProgram::run(const RunArguments& arguments, std::span<const EditedSegment> segments,
                        const BoundEdits*& culprit) {
  std::map<ValueId, std::unique_ptr<float[]>> held;
  const auto hold = [&](ValueId value) {
    held[value].reset(new float[arguments.tokens.size() * width(value)]);
    return held[value].get();
  };
  for (const SiteUse& use : uses_) {
    const EditSite& site = model_.edit_sites[use.site];
    if (use.has_op)
      supply(use.site, segments, hold(site.keep), hold(site.rejoined != kAbsent ? site.taken : site.addend));
  }
  const auto result_for = [&](ValueId value) {
    const auto found = std::ranges::find(outputs_, value);
    return found == outputs_.end() || arguments.chain != nullptr ? nullptr
                                                                 : arguments.outputs[found - outputs_.begin()];
  };

  std::vector<const float*> inputs;
  std::vector<float*> outputs;
  for (std::size_t index = 0; index < executables_.size(); ++index) {
    const Stage& stage = staged_.stages[index];
    const bool pauses = stage.paused != kAbsent;
    inputs.clear();
    for (const ValueId value : stage.inputs) {
      const auto given = std::ranges::find(staged_.inputs, value);
      inputs.push_back(given != staged_.inputs.end() ? arguments.inputs[given - staged_.inputs.begin()]
                                                     : held.at(value).get());
    }
    outputs.clear();
    for (const ValueId value : stage.outputs) outputs.push_back(pauses ? hold(value) : result_for(value));
    RunArguments part = arguments;
    part.inputs = inputs;
    part.outputs = outputs;
    if (pauses) {
      part.rules = {};
      part.chain = nullptr;
    }
    executables_[index]->run(part);
    if (!pauses) continue;
    for (const int site : stage.pauses) edit_on_host(site, segments, held.at(stage.paused).get(), culprit);
    for (const ValueId value : stage.outputs) {
      if (float* result = result_for(value))
        copy_asked_rows(held.at(value).get(), width(value), arguments.segments, result);
    }
    // One layer's attention scores can take hundreds of megabytes.
    for (const ValueId value : stage.last_reads) held.erase(value);
  }
}

}  // namespace strop
