#include "runtime/edits.h"

#include <algorithm>

#include "base/digest.h"
#include "models/tap_names.h"

namespace strop {
namespace {

int site_of(const BoundEdit& edit) { return edit.target().site; }

}  // namespace

BoundEdits::BoundEdits(const ModelGraph& model, std::span<const Edit> edits, const EditedInput& input) {
  for (const Edit& edit : edits) {
    for (const Tap& tap : resolve_taps(model, {&edit.tap, 1})) edits_.emplace_back(model, tap, edit, input);
  }
  std::ranges::stable_sort(edits_, {}, site_of);
}

std::span<const BoundEdit> BoundEdits::at(int site) const {
  return {std::ranges::lower_bound(edits_, site, {}, site_of), std::ranges::upper_bound(edits_, site, {}, site_of)};
}

bool BoundEdits::needs_host(int site) const { return std::ranges::any_of(at(site), &BoundEdit::needs_host); }

bool BoundEdits::has_function() const { return std::ranges::any_of(edits_, &BoundEdit::has_function); }

bool BoundEdits::reaches(int position) const {
  return std::ranges::any_of(
      edits_, [&](const BoundEdit& edit) { return edit.stack() != Stack::kEncoder && edit.first_from(position); });
}

std::string BoundEdits::digest() const {
  Digest digest;
  for (const BoundEdit& edit : edits_) edit.add_to(digest);
  return digest.hex();
}

ValueId BoundEdits::observed(const ModelGraph& model, const Tap& tap) const {
  const int own = edit_target(model, tap).site;
  const auto later = std::ranges::upper_bound(edits_, own, {}, site_of);
  if (later == edits_.end()) return tap.value;
  const EditSite& site = model.edit_sites[site_of(*later)];
  return site.value == tap.value ? site.before : tap.value;
}

}  // namespace strop
