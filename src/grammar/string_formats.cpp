#include "grammar/string_formats.h"

#include <fmt/format.h>

#include <map>

namespace strop {
namespace {

std::string ipv6_expression() {
  const std::string group = "[0-9a-fA-F]{1,4}";
  const auto groups = [&](int fewest, int most) {
    return fmt::format("{0}(:{0}){{{1},{2}}}", group, fewest - 1, most - 1);
  };
  std::string expression = groups(8, 8);
  // "::" stands for at least one group.
  for (int before = 0; before <= 7; ++before) {
    expression +=
        fmt::format("|{}::({})?", before > 0 ? groups(before, before) : "", before < 7 ? groups(1, 7 - before) : "");
  }
  return expression;
}

std::map<std::string, std::string, std::less<>> format_expressions() {
  const std::string leap_year = R"((\d\d(0[48]|[2468][048]|[13579][26])|(0[48]|[2468][048]|[13579][26])00))";
  const std::string day = R"(((0[1-9]|1[0-2])-(0[1-9]|1\d|2[0-8])|(0[13-9]|1[0-2])-(29|30)|(0[13578]|1[02])-31))";
  const std::string date = R"((([1-9]\d\d\d|0[1-9]\d\d|00[1-9]\d|000[1-9])-)" + day + "|" + leap_year + "-02-29)";
  const std::string time = R"(([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{1,9})?(Z|[+-]([01]\d|2[0-3]):[0-5]\d))";
  const std::string clock = R"(T(\d{1,6}H(\d{1,6}M(\d{1,6}S)?)?|\d{1,6}M(\d{1,6}S)?|\d{1,6}S))";
  const std::string calendar = R"((\d{1,4}Y(\d{1,4}M(\d{1,6}D)?)?|\d{1,4}M(\d{1,6}D)?|\d{1,6}D))";
  const std::string byte = R"((25[0-5]|2[0-4]\d|1\d\d|[1-9]?\d))";
  const std::string ipv4 = byte + R"((\.)" + byte + "){3}";
  // Five labels of this length are within the limit on a whole name.
  const std::string label = "[a-zA-Z0-9]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?";
  const std::string host = "(" + label + R"(\.){0,4}[a-zA-Z]([a-zA-Z0-9-]{0,38}[a-zA-Z0-9])?)";
  const std::string email = R"([\w+-]+(\.[\w+-]+)*@([a-zA-Z0-9]+(-[a-zA-Z0-9]+)*\.)+[a-zA-Z]{2,24})";
  const std::string path_char = R"(([\w.~!$&'()*+,;=:@-]|%[0-9a-fA-F]{2}))";
  const std::string ending = fmt::format(R"((\?({0}|[/?])*)?(#({0}|[/?])*)?)", path_char);
  const std::string authority = R"((([a-zA-Z0-9]+(-+[a-zA-Z0-9]+)*\.)*[a-zA-Z][a-zA-Z0-9]*(-+[a-zA-Z0-9]+)*|)" + ipv4 +
                                R"()(:([1-5]\d{4}|[1-9]\d{0,3}))?)";
  const std::string uri =
      fmt::format("([a-z][a-z0-9+.-]{{0,15}}://{0}(/{1}*)*|file://(/{1}*)+|(mailto|urn|tel|data):{1}({1}|/)*){2}",
                  authority, path_char, ending);
  const std::string reference = fmt::format(R"({}|/?([\w.~-]+(/{}*)*)?{})", uri, path_char, ending);
  const auto uuid = [](std::string_view version, std::string_view variant) {
    return fmt::format("{0}{{8}}-{0}{{4}}-{1}{0}{{3}}-{2}{0}{{3}}-{0}{{12}}", "[0-9a-fA-F]", version, variant);
  };
  std::map<std::string, std::string, std::less<>> all = {
      {"date", date},
      {"time", time},
      {"date-time", date + "T" + time},
      {"duration", "P(" + calendar + "(" + clock + ")?|" + clock + R"(|\d{1,4}W))"},
      {"email", email},
      {"idn-email", email},
      {"hostname", host},
      {"idn-hostname", host},
      {"ipv4", ipv4},
      {"ipv6", ipv6_expression()},
      {"ipvanyaddress", ipv4 + "|" + ipv6_expression()},
      {"uri", uri},
      {"url", uri},
      {"iri", uri},
      {"uri-reference", reference},
      {"iri-reference", reference},
      {"uuid", uuid("[0-9a-fA-F]", "[0-9a-fA-F]")},
      {"json-pointer", "(/([^~/]|~[01])*)*"},
      {"byte", "([A-Za-z0-9+/]{4})*([A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?"},
  };
  all["base64"] = all["byte"];
  for (const char version : std::string_view("1345678"))
    all[std::string("uuid") + version] = uuid({&version, 1}, "[89abAB]");
  // These tell a program how to treat a string, and any string has them.
  for (const char* name : {"password", "binary", "path", "file-path", "directory-path", "textarea", "enum"})
    all[name] = R"([\s\S]*)";
  return all;
}

}  // namespace

std::optional<std::string> format_expression(std::string_view name) {
  static const auto all = format_expressions();
  const auto found = all.find(name);
  return found == all.end() ? std::nullopt : std::optional(found->second);
}

}  // namespace strop
