#pragma once

#include "models/model_graph.h"

namespace strop {

/// Where an edit of a tap takes effect.
struct EditTarget {
  int site;
  int first_column = 0;       ///< of the tap within the site's value
  int rejoin_site = kAbsent;  ///< where its edited rows come back to the main path, if the tap lies beside that
  int experts = 0;            ///< if the tap holds the numbers of experts, how many there are
};

/// Gives a whole model its sites, and their spare values.
void add_edit_sites(ModelGraph& model);
EditTarget edit_target(const ModelGraph& model, const Tap& tap);

}  // namespace strop
