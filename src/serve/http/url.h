#pragma once

#include "serve/exchange.h"

namespace strop::serve {

/// Without its percent escapes.
std::string decode_path(std::string_view path);

/// Adds the fields of a query or a URL-encoded form.
void read_form(std::string_view text, Fields& fields);

struct Host {
  std::string name;  ///< in lower case, without the port
  bool is_loopback = false;
  bool is_address = false;  ///< so no DNS record stands behind it
};

/// Reads a Host header.
Host read_host(std::string_view header);

}  // namespace strop::serve
