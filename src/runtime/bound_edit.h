#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "models/edit_sites.h"
#include "program/backend.h"
#include "strop/edit.h"

namespace strop {

class Digest;

/// The tokens that edits' positions refer to.
struct EditedInput {
  int tokens = 0;         ///< the prompt's, or the decoder's in an encoder-decoder model
  int generated = 0;      ///< at most so many follow
  int source_tokens = 0;  ///< the encoder's in such a model
  /// There are many inputs, of any length up to `tokens`, for whichever stack is run.
  bool is_open = false;
};

/// Consecutive rows of one sequence, at a site.
struct SiteRows {
  Segment segment;
  std::size_t width;
};

/// An Edit of one tap, checked against a model and an input.
class BoundEdit {
 public:
  /// Throws Error, which names the tap and what does not fit it.
  BoundEdit(const ModelGraph& model, const Tap& tap, const Edit& edit, const EditedInput& input);

  const EditTarget& target() const { return target_; }
  Stack stack() const { return stack_; }
  bool has_function() const { return static_cast<bool>(function_); }
  /// It cannot be written as a factor and an addend, or its result has to be checked.
  bool needs_host() const { return has_function() || target_.experts != 0 || attention_.has_value(); }
  /// The first position from `position` on that it changes.
  std::optional<int> first_from(int position) const;
  bool touches(int position, int count) const;
  void add_to(Digest& digest) const;

  /// Changes the rows' values. A function's exception comes through.
  void apply(const SiteRows& rows, float* values) const;
  /// Changes a factor and an addend, so that they make this edit after what they did before.
  void compose(const SiteRows& rows, float* keep, float* addend) const;
  /// Sets the rows that it changes to 0 in `keep` and to 1 in `taken`.
  void mark(const SiteRows& rows, float* keep, float* taken) const;

 private:
  struct Place {
    int position;
    int value_row;
  };

  /// Whose scores or pattern the tap is.
  struct KeyedAttention {
    Attention op;
    CacheLayout cache;
    int heads;
    bool is_scores;
  };

  /// Consecutive columns of one row.
  struct Run {
    std::size_t offset;  ///< among a site's rows
    int row;             ///< of the value
    int head;            ///< counted among the edit's own
    int first;           ///< within the head; above 0 only where a query does not see the first keys
    int count;
  };

  [[noreturn]] void reject(const std::string& problem) const;
  void bind_positions(const Edit& edit, const EditedInput& input);
  void bind_heads(const Edit& edit, int heads);
  /// Checks the numbers, and returns their shape.
  std::vector<std::size_t> shape_of(const Edit& edit) const;
  void bind_rows(std::size_t rows, const Edit& edit, const EditedInput& input);
  void bind_value(const Edit& edit, const EditedInput& input, int width, int heads);
  void bind_value_by_key(const ModelGraph& model, const Edit& edit, const EditedInput& input);
  bool are_numbers(std::span<const float> values) const;

  /// Those among the rows that it changes.
  std::vector<Place> places_in(const SiteRows& rows) const;
  std::vector<Run> runs_in(const SiteRows& rows, std::span<const Place> places) const;
  void combine(std::span<const Run> runs, float* values) const;
  void call_function(const SiteRows& rows, std::vector<Place> places, float* values) const;
  void check_experts(std::span<const Run> runs, const float* values) const;

  std::string tap_;
  Stack stack_;
  EditTarget target_;
  Edit::Kind kind_;
  std::function<void(const EditRows&)> function_;
  std::optional<std::vector<Place>> places_;  ///< by position; none: every position, with row 0 of the value
  std::vector<int> heads_;                    ///< a tap without heads counts as one
  int head_size_ = 0;  ///< of a value's rows; by key, how many keys they cover, or 0 if a head has one number for all
  std::optional<KeyedAttention> attention_;
  std::vector<float> value_;  ///< [rows][heads_][head_size_]
};

}  // namespace strop
