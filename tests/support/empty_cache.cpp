#include <cstdlib>
#include <optional>

#include "support/testing.h"

namespace strop {
namespace {

// Keeps the developer's installed tuning out of every test.
class EmptyCache : public testing::Environment {
  void SetUp() override { ::setenv("STROP_CACHE", folder_.emplace().path().c_str(), 1); }
  void TearDown() override { folder_.reset(); }

  std::optional<TempFolder> folder_;
};

[[maybe_unused]] const testing::Environment* const kEmptyCache = testing::AddGlobalTestEnvironment(new EmptyCache);

}  // namespace
}  // namespace strop
