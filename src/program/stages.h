#pragma once

#include <span>
#include <vector>

#include "program/edit_site.h"
#include "program/program.h"

namespace strop {

/// One of the programs that an edited pass runs in turn. To a back end it is a program like any other.
struct Stage {
  Program program;
  /// Each is an input of the request, a site's supplied value, or an output of an earlier stage.
  std::vector<ValueId> inputs;
  std::vector<ValueId> last_reads;  ///< the inputs that no later stage has
  std::vector<ValueId> outputs;     ///< with a row for each token, except in the last stage if it does not pause
  std::vector<int> pauses;          ///< the sites at which the host now changes `paused`, in order
  ValueId paused = kAbsent;
};

struct StagedProgram {
  std::vector<Stage> stages;
  std::vector<ValueId> inputs;  ///< the request's, under the ids that the stages read them by
};

/// `uses` are sorted by site. Those that no output or cache depends on cost nothing.
StagedProgram compile_stages(const Graph& graph, ProgramRequest request, std::span<const EditSite> sites,
                             std::span<const SiteUse> uses);

}  // namespace strop
