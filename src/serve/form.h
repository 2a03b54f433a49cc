#pragma once

#include "serve/exchange.h"

namespace strop::serve {

/// Adds the fields of a query or a URL-encoded form. httplib's reader drops repeated values, and text before an "=".
void read_form(std::string_view text, Fields& fields);
/// Adds the fields and files of a multipart form. httplib's reader gives each header to std::regex, whose recursion
/// overflows the stack on a long one.
void read_multipart(std::string_view content_type, std::string_view body, Request& request);

}  // namespace strop::serve
