#pragma once

#include "program/ops.h"

namespace strop {

/// A place in a graph where a value can be changed. In a program that does so, the value's op writes `before`, and
/// then: value = before * keep + addend. The caller supplies the last two, with a row for each token.
struct EditSite {
  /// The sites of one value apply in this order.
  enum class Order {
    kRejoin,      ///< takes rows from a detour through another edited value: addend = rejoined * taken
    kOutput,      ///< the usual one
    kBlockInput,  ///< a block's input is the value of the last block's output, and is edited after it
  };

  ValueId value;
  Order order;
  ValueId rejoined = kAbsent;
  // Spare values, which no op of the graph reads or writes.
  ValueId before = kAbsent;
  ValueId keep = kAbsent;
  ValueId addend = kAbsent;
  ValueId taken = kAbsent;
};

/// What a program does at a site.
struct SiteUse {
  int site;             ///< an index into the graph's sites, which are sorted by value and order
  bool has_op = false;  ///< computes before * keep + addend
  bool pauses = false;  ///< then hands the value to the host, and goes on with what the host made of it

  bool operator==(const SiteUse&) const = default;
};

}  // namespace strop
