#pragma once

#include "program/backend.h"

namespace strop {

/// Files one run of an op under its label, and returns that entry.
Profile::Entry& add_to_profile(Profile& profile, const Graph& graph, const Node& node,
                               std::span<const Segment> segments, double seconds);

}  // namespace strop
