#include "grammar/numbers.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <limits>
#include <map>

#include "base/error.h"
#include "grammar/regex.h"

namespace strop {
namespace {

constexpr std::size_t kWholeDigits = 20;
constexpr std::size_t kFractionDigits = 24;
// A reader that divides in doubles is exact up to here.
constexpr std::size_t kDividedDigits = 15;

// A number without an exponent, and without zeros at the end of its fraction.
struct Decimal {
  explicit Decimal(std::string_view spelling) : is_negative(spelling.starts_with('-')) {
    constexpr long kFarthestPoint = 400;  // beyond every double
    const std::size_t e = std::min(spelling.find_first_of("eE"), spelling.size());
    std::string digits(spelling.substr(0, e).substr(is_negative ? 1 : 0));
    long point = static_cast<long>(std::min(digits.find('.'), digits.size()));
    std::erase(digits, '.');
    if (e < spelling.size()) {
      const long exponent = std::strtol(std::string(spelling.substr(e + 1)).c_str(), nullptr, 10);
      point += std::clamp(exponent, -kFarthestPoint, kFarthestPoint);
    }
    digits = std::string(std::max(1 - point, 0L), '0') + digits + std::string(std::max(point, 0L), '0');
    point = std::max(point, 1L);
    whole = digits.substr(0, point);
    whole.erase(0, std::min(whole.find_first_not_of('0'), whole.size() - 1));
    fraction = digits.substr(point);
    fraction.erase(fraction.find_last_not_of('0') + 1);
  }

  bool is_zero() const { return whole == "0" && fraction.empty(); }

  bool is_negative;
  std::string whole;
  std::string fraction;
};

// What has been read of a number.
struct DigitsRead {
  bool is_negative = false;
  bool is_in_fraction = false;
  std::size_t digits = 0;                               ///< of the part that it is in
  int value = 0;                                        ///< a remainder, or how the digits compare with a bound's
  auto operator<=>(const DigitsRead&) const = default;  // NOLINT(modernize-use-nullptr): a fault of clang-tidy 14
};

// It need only be right for well-formed numbers.
Language explore_digits(const std::function<void(DigitsRead&, char)>& read,
                        const std::function<bool(const DigitsRead&)>& accepts, Effort& effort) {
  std::vector<DigitsRead> found(1);
  std::map<DigitsRead, int> numbers = {{DigitsRead(), 0}};
  std::vector<Language::State> states;
  while (states.size() < found.size()) {
    effort.spend(100);
    const DigitsRead before = found[states.size()];
    Language::State& state = states.emplace_back();
    state.accepts = accepts(before);
    for (const char c : std::string_view("-.0123456789")) {
      DigitsRead after = before;
      read(after, c);
      const auto [place, is_new] = numbers.emplace(after, static_cast<int>(found.size()));
      if (is_new) found.push_back(after);
      state.add(c, c, place->second);
    }
  }
  return Language(std::move(states));
}

Language within(const NumberBound& bound, bool is_integer, Effort& effort) {
  // 0.99999999999999999999 is below 1, but is read as 1. So the next double is the bound.
  constexpr double kLargest = std::numeric_limits<double>::max();
  const bool moves = bound.is_exclusive && !is_integer;
  const Decimal limit(moves ? fmt::format("{}", std::nextafter(bound.value, bound.is_lower ? kLargest : -kLargest))
                            : bound.spelling);
  const auto compare_wholes = [&](const DigitsRead& read) {
    return read.digits == limit.whole.size() ? read.value : read.digits < limit.whole.size() ? -1 : 1;
  };
  const auto read_one = [&](DigitsRead& read, char c) {
    if (c == '-') {
      read.is_negative = true;
    } else if (c == '.') {
      if (!read.is_in_fraction)
        read = {.is_negative = read.is_negative, .is_in_fraction = true, .value = compare_wholes(read)};
    } else {
      const std::string& part = read.is_in_fraction ? limit.fraction : limit.whole;
      const char other = read.digits < part.size() ? part[read.digits] : '0';
      if (read.value == 0 && c != other) read.value = c < other ? -1 : 1;
      read.digits =
          std::min(read.digits + 1, read.is_in_fraction ? std::min(part.size(), kFractionDigits + 1) : part.size() + 1);
    }
  };
  const auto accepts = [&](const DigitsRead& read) {
    int order = read.is_in_fraction ? read.value : compare_wholes(read);
    if (order == 0 && (read.is_in_fraction ? read.digits : 0) < limit.fraction.size()) order = -1;
    if (read.is_negative != limit.is_negative && !limit.is_zero()) order = 1;
    if (order == 0) return !bound.is_exclusive || moves;
    return ((order > 0) != read.is_negative) == bound.is_lower;
  };
  return explore_digits(read_one, accepts, effort);
}

Language multiples_of(int divisor, Effort& effort) {
  const auto read_one = [&](DigitsRead& read, char c) {
    if (c >= '0') read.value = (read.value * 10 + (c - '0')) % divisor;
  };
  return explore_digits(
      read_one, [](const DigitsRead& read) { return read.value == 0; }, effort);
}

// A model that wants 1e-5 would otherwise be stopped at 1. The digits before an exponent obey the bounds themselves, so
// an exponent is safe where it moves them away from every bound.
Language with_safe_exponents(const Language& plain, const std::vector<NumberBound>& bounds, bool is_short,
                             Effort& effort) {
  const auto faces_zero = [](const NumberBound& bound) {
    return bound.value == 0 || (bound.value < 0) == bound.is_lower;
  };
  const auto faces_out = [](const NumberBound& bound) {
    return bound.value == 0 || (bound.value > 0) == bound.is_lower;
  };
  const bool may_shrink = std::ranges::all_of(bounds, faces_zero);
  const bool may_grow = is_short && std::ranges::all_of(bounds, faces_out);
  if (!may_shrink && !may_grow) return plain;
  const Language exponents = matching_whole(fmt::format(R"({}\d\d?)", !may_grow    ? "-"
                                                                      : may_shrink ? "[+-]?"
                                                                                   : "[+]?"),
                                            effort);
  std::vector<Language::State> states = plain.states();
  effort.spend(10 * states.size());
  const int first = static_cast<int>(states.size());
  for (Language::State& state : states) {
    if (!state.accepts) continue;
    for (const char32_t letter : {U'E', U'e'}) state.add(letter, letter, first);
  }
  for (Language::State state : exponents.states()) {
    for (Language::Edge& edge : state.edges) edge.target += first;
    states.push_back(std::move(state));
  }
  return Language(std::move(states));
}

}  // namespace

Language number_language(const NumberRules& rules, Effort& effort) {
  std::size_t digits = rules.divisors.empty() ? kWholeDigits : kDividedDigits;
  for (const NumberBound& bound : rules.bounds) {
    if ((bound.value > 0) == bound.is_lower) digits = std::max(digits, Decimal(bound.spelling).whole.size() + 1);
  }
  const std::string fraction = rules.is_integer ? "" : fmt::format(R"((\.\d{{1,{}}})?)", kFractionDigits);
  std::string syntax = fmt::format(R"(-?(0|[1-9]\d{{0,{}}}){})", digits - 1, fraction);
  // No exponent makes a number too large for a double.
  if (!rules.is_integer && rules.bounds.empty())
    syntax += fmt::format(R"(([eE][+-]?\d\d?)?|-?\d{}[eE]([+-]?[0-2]\d\d|\+?30[0-7]|-3\d\d))", fraction);
  Language language = matching_whole(syntax, effort);
  for (const NumberBound& bound : rules.bounds)
    language = language.intersection(within(bound, rules.is_integer, effort), effort);
  for (const int divisor : rules.divisors) language = language.intersection(multiples_of(divisor, effort), effort);
  if (rules.is_integer || rules.bounds.empty()) return language;
  return with_safe_exponents(language, rules.bounds, digits == kWholeDigits, effort);
}

}  // namespace strop
