#pragma once

#include <memory>
#include <span>
#include <vector>

#include "program/backend.h"
#include "program/stages.h"
#include "runtime/edits.h"

namespace strop {

/// One sequence's part of a pass.
struct EditedSegment {
  const BoundEdits* edits;  ///< null if it has none
  Segment rows;
};

/// What a pass with these segments and outputs has to do at which sites. Empty if a plain program serves.
std::vector<SiteUse> site_uses(const ModelGraph& model, std::span<const EditedSegment> segments,
                               std::span<const ValueId> outputs);

/// A program with edits, on any back end. It supplies each row's factors and addends, and runs functions between its
/// stages. Rows without an edit get the bits that a plain program gives them.
class EditedProgram {
 public:
  EditedProgram(const ModelGraph& model, Backend& backend, const ProgramRequest& request,
                std::span<const SiteUse> uses);

  /// `segments` match those of the arguments. If one's edits throw, `culprit` is set to them.
  void run(const RunArguments& arguments, std::span<const EditedSegment> segments, const BoundEdits*& culprit);

 private:
  std::size_t width(ValueId value) const { return width_of(model_.graph, value, keys_); }
  void supply(int site, std::span<const EditedSegment> segments, float* keep, float* addend) const;
  void edit_on_host(int site, std::span<const EditedSegment> segments, float* values, const BoundEdits*& culprit) const;

  const ModelGraph& model_;
  int keys_;
  std::vector<ValueId> outputs_;
  std::vector<SiteUse> uses_;
  StagedProgram staged_;                                  ///< its programs have gone to the back end
  std::vector<std::unique_ptr<Executable>> executables_;  ///< by stage
};

}  // namespace strop
