#pragma once

#include <span>
#include <string>
#include <vector>

#include "runtime/bound_edit.h"

namespace strop {

/// All the edits of one request, ready for Feed::edits.
class BoundEdits {
 public:
  /// Throws Error for a tap, a position, a head or a shape that the model and the input do not have.
  BoundEdits(const ModelGraph& model, std::span<const Edit> edits, const EditedInput& input);

  /// By site, and at one site in the order that they were given.
  std::span<const BoundEdit> all() const { return edits_; }
  std::span<const BoundEdit> at(int site) const;
  /// Whether the host applies all edits of that site. It depends on no other request, so neither do the bits.
  bool needs_host(int site) const;

  bool has_function() const;
  /// Whether any changes a row from `position` on, outside an encoder.
  bool reaches(int position) const;
  /// Equal for edits that do the same. It does not cover what a function does.
  std::string digest() const;
  /// The value to ask a pass for, to see a tap with its own edits and without later ones.
  ValueId observed(const ModelGraph& model, const Tap& tap) const;

 private:
  std::vector<BoundEdit> edits_;
};

}  // namespace strop
