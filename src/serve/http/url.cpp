#include "serve/http/url.h"

#include <algorithm>
#include <boost/url/grammar/ci_string.hpp>
#include <boost/url/grammar/hexdig_chars.hpp>
#include <boost/url/ipv4_address.hpp>
#include <boost/url/pct_string_view.hpp>
#include <boost/url/rfc/pchars.hpp>
#include <boost/url/url_view.hpp>

#include "base/error.h"

namespace strop::serve {
namespace {

namespace urls = boost::urls;

// Boost.URL holds to the grammar, but `curl -d` sends spaces, UTF-8 and a lone % as they were typed.
std::string escaped_strictly(std::string_view text) {
  std::string result;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const auto is_digit = [&](std::size_t at) { return at < text.size() && urls::grammar::hexdig_chars(text[at]); };
    if (urls::pchars(text[i]) || (text[i] == '%' && is_digit(i + 1) && is_digit(i + 2))) {
      result += text[i];
    } else {
      fmt::format_to(std::back_inserter(result), "%{:02X}", static_cast<unsigned char>(text[i]));
    }
  }
  return result;
}

}  // namespace

std::string decode_path(std::string_view path) {
  const std::string escaped = escaped_strictly(path);
  return urls::pct_string_view(escaped).decode();
}

void read_form(std::string_view text, Fields& fields) {
  const std::string query = "?" + escaped_strictly(text);
  const urls::url_view url(query);
  urls::encoding_opts form;
  form.space_as_plus = true;
  for (const urls::param_pct_view field : url.encoded_params()) {
    if (!field.key.empty() || field.has_value) fields.emplace_back(field.key.decode(form), field.value.decode(form));
  }
}

// Not parse_authority, which in Boost 1.81 refuses a name that begins like an IPv4 address.
Host read_host(std::string_view header) {
  Host host{.name = std::string(header.substr(0, header.find(':', header.starts_with('[') ? header.find(']') : 0)))};
  std::ranges::transform(host.name, host.name.begin(), urls::grammar::to_lower);
  const auto address = urls::parse_ipv4_address(host.name);
  // Browsers resolve these names themselves, so no one else's DNS record can stand behind them.
  const bool is_local_name = host.name == "localhost" || host.name.ends_with(".localhost");
  host.is_loopback = is_local_name || host.name == "[::1]" || (address && address->is_loopback());
  host.is_address = address.has_value() || host.name.starts_with('[');
  return host;
}

}  // namespace strop::serve
