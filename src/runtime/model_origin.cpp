#include "runtime/model_origin.h"

#include "base/error.h"

namespace strop {
namespace {

std::string identity_of(const Checkpoint& checkpoint) {
  const Adapter* adapter = checkpoint.adapter();
  return checkpoint.watch().identity() + checkpoint.config().dump() +
         (adapter != nullptr ? adapter->config().dump() : "");
}

}  // namespace

ModelOrigin::ModelOrigin(const std::string& path_or_name, const Checkpoint& checkpoint)
    : location_(checkpoint.location()), identity_(identity_of(checkpoint)) {
  std::error_code is_no_path;
  const std::filesystem::path local = std::filesystem::canonical(path_or_name, is_no_path);
  name_ = is_no_path ? path_or_name : local.string();
  for (std::filesystem::path* path : {&location_.model, &location_.adapter}) {
    if (!path->empty()) *path = std::filesystem::absolute(*path);
  }
}

Checkpoint ModelOrigin::reopen(const Poll& poll) const {
  Checkpoint checkpoint(location_, poll);
  if (identity_of(checkpoint) != identity_) {
    fail("{}: its files have changed since the model was loaded. Load it again", location_.model.string());
  }
  return checkpoint;
}

}  // namespace strop
