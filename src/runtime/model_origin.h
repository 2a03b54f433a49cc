#pragma once

#include <string>

#include "formats/checkpoint.h"

namespace strop {

/// Where a model was read from. It keeps no file open, and does not depend on the working folder.
class ModelOrigin {
 public:
  ModelOrigin(const std::string& path_or_name, const Checkpoint& checkpoint);

  /// The canonical path, or the hub name.
  const std::string& name() const { return name_; }
  /// Throws Error if the weights or the config are no longer those that were read.
  Checkpoint reopen(const Poll& poll) const;

 private:
  std::string name_;
  ModelLocation location_;
  std::string identity_;
};

}  // namespace strop
