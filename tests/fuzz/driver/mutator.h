#pragma once

#include <string>
#include <vector>

#include "fuzz/bundle.h"

namespace strop::fuzz {

/// Changes one section at a time, and a JSON one mostly by its values, since few changes to its bytes would parse.
class Mutator {
 public:
  /// The file is a JSON list of the keys and strings worth trying.
  explicit Mutator(const std::string& words_file);

  void mutate(Bundle& bundle, unsigned seed) const;
  /// Takes a section, a JSON value or a run of bytes from `other`.
  void cross(Bundle& bundle, const Bundle& other, unsigned seed) const;

 private:
  std::vector<std::string> words_;
};

}  // namespace strop::fuzz
