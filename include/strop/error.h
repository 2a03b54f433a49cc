#pragma once

#include <stdexcept>

namespace strop {

/// Bad input or a failed check. The message names the file or value, the cause and the remedy.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace strop
