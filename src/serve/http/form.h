#pragma once

#include "serve/exchange.h"

namespace strop::serve {

/// Adds the fields and files of a multipart form, for which Boost has no reader.
void read_multipart(std::string_view content_type, std::string_view body, Request& request);

}  // namespace strop::serve
