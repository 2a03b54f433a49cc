#include "runtime/bound_edit.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <set>
#include <utility>

#include "base/digest.h"
#include "base/error.h"
#include "cpu/seen_keys.h"
#include "program/detours.h"

namespace strop {
namespace {

using Shape = std::vector<std::size_t>;

int known_tokens(const EditedInput& input, Stack stack) {
  return stack == Stack::kEncoder && !input.is_open ? input.source_tokens : input.tokens;
}

int later_tokens(const EditedInput& input, Stack stack) { return stack == Stack::kEncoder ? 0 : input.generated; }

}  // namespace

BoundEdit::BoundEdit(const ModelGraph& model, const Tap& tap, const Edit& edit, const EditedInput& input)
    : tap_(tap.name), stack_(tap.stack), target_(edit_target(model, tap)), kind_(edit.kind), function_(edit.function) {
  const Value& value = model.graph.values[tap.value];
  if (value.per_key) {
    const Attention& op = std::get<AttentionPart>(detour_of(model.graph, tap.value)->nodes.front().op).whole;
    attention_ = {
        .op = op, .cache = model.graph.caches[op.cache], .heads = tap.heads, .is_scores = tap.part == TapPart::kScores};
  } else {
    head_size_ = value.width / std::max(tap.heads, 1);
  }
  bind_positions(edit, input);
  bind_heads(edit, tap.heads);
  if (function_ && !edit.value.empty()) reject("it has both a value and a function. Give one");
  if (function_) return;
  value.per_key ? bind_value_by_key(model, edit, input) : bind_value(edit, input, value.width, tap.heads);
}

void BoundEdit::reject(const std::string& problem) const { fail("the edit of {}: {}", tap_, problem); }

void BoundEdit::bind_positions(const Edit& edit, const EditedInput& input) {
  const int known = known_tokens(input, stack_);
  if (known == 0) reject("it is in the decoder. Give decoder_ids, beginning with the decoder's start token");
  if (!edit.positions) return;
  const int later = later_tokens(input, stack_);
  places_.emplace();
  for (const int given : *edit.positions) {
    if (given < 0 && input.is_open)
      reject(fmt::format("position {} counts from the end, but these inputs differ in length. Count from 0", given));
    const int position = given < 0 ? given + known : given;
    if (position < 0 || position - known >= later) {
      reject(fmt::format("position {} is outside the {} tokens of {}{}", given, known,
                         input.is_open ? "a window" : "the input",
                         later == 0 || given < 0 ? "" : fmt::format(" and the {} that may follow", later)));
    }
    places_->push_back({position, static_cast<int>(places_->size())});
  }
  std::ranges::sort(*places_, {}, &Place::position);
  if (const auto twice = std::ranges::adjacent_find(*places_, {}, &Place::position); twice != places_->end())
    reject(fmt::format("position {} is named twice", twice->position));
}

void BoundEdit::bind_heads(const Edit& edit, int heads) {
  if (!edit.heads) {
    heads_.resize(std::max(heads, 1));
    std::iota(heads_.begin(), heads_.end(), 0);
    return;
  }
  heads_ = *edit.heads;
  if (heads == 0) reject("this tap has no heads. Leave them out, or edit a tap such as attn.hook_z");
  if (heads_.empty()) reject("its list of heads is empty. Name one, or leave the list out for all");
  for (const int head : heads_) {
    if (head < 0 || head >= heads) reject(fmt::format("there is no head {}: it has heads 0 to {}", head, heads - 1));
    if (std::ranges::count(heads_, head) > 1) reject(fmt::format("head {} is named twice", head));
  }
}

// A score of minus infinity hides a key.
bool BoundEdit::are_numbers(std::span<const float> values) const {
  const bool may_hide = attention_ && attention_->is_scores && (function_ || kind_ != Edit::Kind::kScale);
  return std::ranges::all_of(values, [&](float value) { return std::isfinite(value) || (may_hide && value < 0); });
}

Shape BoundEdit::shape_of(const Edit& edit) const {
  if (edit.value.empty()) reject("it has no value. Give a number, a vector, rows or a function");
  Shape shape = edit.shape.empty() && edit.value.size() > 1 ? Shape{edit.value.size()} : edit.shape;
  if (std::accumulate(shape.begin(), shape.end(), std::size_t{1}, std::multiplies{}) != edit.value.size())
    reject(fmt::format("its value has {} numbers, which is not the shape {}", edit.value.size(), shape));
  if (!are_numbers(edit.value)) reject("its value holds NaN or infinity");
  return shape;
}

void BoundEdit::bind_rows(std::size_t rows, const Edit& edit, const EditedInput& input) {
  if (rows > 1 && !places_) {
    if (input.is_open || later_tokens(input, stack_) != 0) {
      reject(fmt::format(
          "its value has {} rows, and the number of tokens is not known beforehand. Give their positions", rows));
    }
    places_.emplace();
    for (int position = 0; position < known_tokens(input, stack_); ++position) places_->push_back({position, position});
  }
  if (rows > 1 && rows != places_->size())
    reject(fmt::format("its value has the shape {}, with {} rows for {} positions", edit.shape, rows, places_->size()));
  if (rows > 1 || !places_) return;
  for (Place& place : *places_) place.value_row = 0;
}

void BoundEdit::bind_value(const Edit& edit, const EditedInput& input, int width, int heads) {
  const Shape given = shape_of(edit);
  const std::size_t size = head_size_;
  const std::size_t edited = heads_.size() * size;
  const Shape shape = given.size() == 3 && heads != 0 && given[2] == size ? Shape{given[0], given[1] * size} : given;
  const std::size_t columns = shape.empty() ? 1 : shape.back();
  // Several rows as wide as a head could be meant for positions or for heads.
  const bool repeats = edit.value.size() == 1 || (shape.size() == 1 && columns == size);
  // A whole row is read at the heads' own columns.
  const bool is_whole = std::cmp_equal(columns, width);
  if (shape.size() > 2 || (!repeats && !is_whole && columns != edited)) {
    reject(fmt::format("its value has the shape {}. Give a number, a vector of [{}], or rows of [positions, {}]{}",
                       given, edited, edited,
                       heads == 0 ? "" : fmt::format(" or [positions, {}, {}]", heads_.size(), size)));
  }
  const std::size_t rows = edit.value.size() / columns;
  bind_rows(rows, edit, input);
  value_.reserve(rows * edited);
  for (std::size_t row = 0; row < rows; ++row) {
    for (std::size_t column = 0; column < edited; ++column) {
      const std::size_t from = is_whole ? heads_[column / size] * size + column % size : column % columns;
      value_.push_back(edit.value[row * columns + from]);
    }
  }
}

void BoundEdit::bind_value_by_key(const ModelGraph& model, const Edit& edit, const EditedInput& input) {
  const bool reads_source = attention_->cache.kind == CacheKind::kMemory;
  const std::size_t known = reads_source ? memory_rows(model, input.source_tokens) : known_tokens(input, stack_);
  const std::size_t most = known + (reads_source ? 0 : later_tokens(input, stack_));
  const Shape given = shape_of(edit);
  Shape shape = given;
  if (shape.size() < 3) shape.insert(shape.begin(), 3 - shape.size(), 1);
  const std::size_t keys = shape.back();
  const bool is_whole = std::cmp_equal(shape[0], attention_->heads);
  // Two axes could be meant for positions or for heads.
  if (shape.size() > 3 || (given.size() == 2 && heads_.size() > 1) ||
      (shape[0] != 1 && !is_whole && shape[0] != heads_.size()) ||
      (keys != 1 && (keys > most || (keys < known && !input.is_open)))) {
    reject(
        fmt::format("its value has the shape {}. Give a number, a vector of [{}] keys, or [heads, positions, keys] as "
                    "[{}, positions, {}]",
                    given, known, heads_.size(), known));
  }
  bind_rows(shape[1], edit, input);
  head_size_ = keys == 1 ? 0 : static_cast<int>(keys);
  for (std::size_t row = 0; row < shape[1]; ++row) {
    for (std::size_t head = 0; head < heads_.size(); ++head) {
      const std::size_t plane = is_whole ? heads_[head] : head % shape[0];
      const float* first = edit.value.data() + (plane * shape[1] + row) * keys;
      value_.insert(value_.end(), first, first + keys);
    }
  }
}

std::optional<int> BoundEdit::first_from(int position) const {
  if (!places_) return position;
  const auto next = std::ranges::lower_bound(*places_, position, {}, &Place::position);
  return next == places_->end() ? std::nullopt : std::optional(next->position);
}

bool BoundEdit::touches(int position, int count) const {
  return first_from(position).value_or(position + count) < position + count;
}

void BoundEdit::add_to(Digest& digest) const {
  digest.add(fmt::format("{} {} {} {} {} {};", tap_, static_cast<int>(kind_), heads_, head_size_,
                         places_ ? std::ssize(*places_) : -1, value_.size()));
  if (places_) digest.add(*places_);
  digest.add(value_);
}

std::vector<BoundEdit::Place> BoundEdit::places_in(const SiteRows& rows) const {
  const Segment& segment = rows.segment;
  if (places_) {
    const auto from = [&](int position) { return std::ranges::lower_bound(*places_, position, {}, &Place::position); };
    return {from(segment.position), from(segment.length())};
  }
  std::vector<Place> places(segment.rows);
  for (int row = 0; row < segment.rows; ++row) places[row].position = segment.position + row;
  return places;
}

std::vector<BoundEdit::Run> BoundEdit::runs_in(const SiteRows& rows, std::span<const Place> places) const {
  const std::size_t stride = attention_ ? rows.width / attention_->heads : head_size_;
  std::vector<Run> runs;
  for (const Place& place : places) {
    cpu::Keys columns{0, head_size_};
    if (attention_) columns = cpu::seen_keys(attention_->op, attention_->cache, rows.segment, place.position);
    // Keys that are generated later may lie past the value's.
    if (head_size_ != 0) columns.end = std::min(columns.end, head_size_);
    const std::size_t start = (place.position - rows.segment.position) * rows.width + target_.first_column;
    for (int head = 0; head < std::ssize(heads_) && columns.start < columns.end; ++head) {
      runs.push_back({.offset = start + heads_[head] * stride + columns.start,
                      .row = place.value_row,
                      .head = head,
                      .first = columns.start,
                      .count = columns.end - columns.start});
    }
  }
  return runs;
}

void BoundEdit::combine(std::span<const Run> runs, float* values) const {
  for (const Run& run : runs) {
    const float* value = value_.data() + (run.row * heads_.size() + run.head) * std::max(head_size_, 1);
    const auto with = [&](auto operation) {
      float* out = values + run.offset;
      if (head_size_ != 0) return std::transform(out, out + run.count, value + run.first, out, operation);
      return std::transform(out, out + run.count, out, [&](float old) { return operation(old, *value); });
    };
    if (kind_ == Edit::Kind::kAdd) with(std::plus{});
    if (kind_ == Edit::Kind::kScale) with(std::multiplies{});
    if (kind_ == Edit::Kind::kSet) with([](float /*old*/, float given) { return given; });
  }
}

void BoundEdit::call_function(const SiteRows& rows, std::vector<Place> places, float* values) const {
  std::vector<int> positions;
  for (Place& place : places) {
    place.value_row = static_cast<int>(positions.size());
    positions.push_back(place.position);
  }
  Shape shape{places.size(), heads_.size() * head_size_};
  if (attention_) {
    const bool reads_source = attention_->cache.kind == CacheKind::kMemory;
    const std::size_t keys = reads_source ? rows.segment.memory_length : rows.segment.length();
    shape = {heads_.size(), places.size(), keys};
  }
  const float unseen = attention_ && attention_->is_scores ? -std::numeric_limits<float>::infinity() : 0;
  std::vector<float> given(heads_.size() * places.size() * (attention_ ? shape.back() : head_size_), unseen);
  const auto part = [&](const Run& run) {
    const std::size_t start = attention_ ? (run.head * places.size() + run.row) * shape.back() + run.first
                                         : (run.row * heads_.size() + run.head) * head_size_;
    return std::span(given).subspan(start, run.count);
  };
  const std::vector<Run> runs = runs_in(rows, places);
  for (const Run& run : runs) std::copy_n(values + run.offset, run.count, part(run).begin());
  function_({.tap = tap_, .positions = positions, .shape = shape, .values = given});
  for (const Run& run : runs) {
    if (!are_numbers(part(run)))
      reject(fmt::format("its function gave NaN or infinity at position {}", positions[run.row]));
    std::ranges::copy(part(run), values + run.offset);
  }
}

// Kernels take these as indices.
void BoundEdit::check_experts(std::span<const Run> runs, const float* values) const {
  const auto is_expert = [&](float n) {
    return n >= 0 && n < static_cast<float>(target_.experts) && n == std::floor(n);
  };
  for (const Run& run : runs) {
    const std::span<const float> chosen(values + run.offset, run.count);
    if (std::ranges::all_of(chosen, is_expert) && std::set(chosen.begin(), chosen.end()).size() == chosen.size())
      continue;
    reject(fmt::format("it chooses the experts [{}]. They must be different whole numbers from 0 to {}",
                       fmt::join(chosen, ", "), target_.experts - 1));
  }
}

void BoundEdit::apply(const SiteRows& rows, float* values) const {
  const std::vector<Place> places = places_in(rows);
  if (places.empty()) return;
  function_ ? call_function(rows, places, values) : combine(runs_in(rows, places), values);
  if (target_.experts != 0) check_experts(runs_in(rows, places), values);
}

void BoundEdit::compose(const SiteRows& rows, float* keep, float* addend) const {
  const std::vector<Run> runs = runs_in(rows, places_in(rows));
  combine(runs, addend);
  if (kind_ == Edit::Kind::kScale) combine(runs, keep);
  if (kind_ != Edit::Kind::kSet) return;
  for (const Run& run : runs) std::fill_n(keep + run.offset, run.count, 0.0F);
}

void BoundEdit::mark(const SiteRows& rows, float* keep, float* taken) const {
  for (const Place& place : places_in(rows)) {
    const std::size_t offset = (place.position - rows.segment.position) * rows.width;
    std::fill_n(keep + offset, rows.width, 0.0F);
    std::fill_n(taken + offset, rows.width, 1.0F);
  }
}

}  // namespace strop
