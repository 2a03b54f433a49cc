#include "serve/routes.h"

namespace strop::serve {

// cmake/Page.cmake makes these from the files in page/.
extern const char kPageHtml[];
extern const char kPageCss[];
extern const char kPageJs[];

namespace {

// Even if text did become markup, it could neither run nor reach another address.
constexpr const char* kContentSecurityPolicy =
    "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; base-uri 'none'; "
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";

Reply page_file(const std::string& type, const char* text) {
  return {.content_type = type + "; charset=utf-8",
          .body = text,
          .headers = {{"Content-Security-Policy", kContentSecurityPolicy}, {"Cache-Control", "no-cache"}}};
}

}  // namespace

Reply page_html(Call& /*call*/) { return page_file("text/html", kPageHtml); }
Reply page_css(Call& /*call*/) { return page_file("text/css", kPageCss); }
Reply page_js(Call& /*call*/) { return page_file("text/javascript", kPageJs); }

}  // namespace strop::serve
