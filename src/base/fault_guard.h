#pragma once

#include <cstddef>
#include <span>

namespace strop {

/// Keeps a map of a file from raising SIGBUS when the file is cut short or its disk fails. The whole map then reads as
/// zeros, and tripped() says so. A SIGBUS from anywhere else goes to the handler that was there before.
class FaultGuard {
 public:
  explicit FaultGuard(std::span<const std::byte> map);
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;
  ~FaultGuard();

  bool tripped() const;

  struct Slot;

 private:
  Slot* slot_;
};

}  // namespace strop
