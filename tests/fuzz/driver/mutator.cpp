#include "fuzz/driver/mutator.h"

#include <fstream>
#include <nlohmann/json.hpp>
#include <random>

extern "C" std::size_t LLVMFuzzerMutate(std::uint8_t* data, std::size_t size, std::size_t capacity);

namespace strop::fuzz {
namespace {

using Value = nlohmann::ordered_json;

const Value kEdgeValues = Value::parse(R"([0, 1, 2, 3, -1, -2, 15, 16, 17, 31, 32, 33, 64, 255, 256, 65535, 65536,
  1048576, 16777215, 16777216, 2147483647, 2147483648, -2147483648, 4294967296, 9223372036854775807,
  -9223372036854775808, 18446744073709551615, 0.0, 0.5, 1.0, -0.5, 1e-30, 1e30, 1e-320, 3e38, 1e39, 1e308, -1e308])");
const Value kEmptyValues = Value::parse(R"([null, true, false, "", [], {}, [[]], [{}], "\u0000", "é😀"])");

class Dice {
 public:
  explicit Dice(unsigned seed) : random_(seed) {}

  std::size_t below(std::size_t limit) { return random_() % limit; }
  bool one_in(std::size_t odds) { return below(odds) == 0; }
  template <class Range>
  auto& pick(Range& range) {
    return *std::next(range.begin(), below(range.size()));
  }

 private:
  std::mt19937 random_;
};

// Discarded unless the text is a JSON list or object of modest depth.
Value parse_structure(const std::string& text) {
  if (!text.starts_with('{') && !text.starts_with('[')) return Value::value_t::discarded;
  return Value::parse(
      text, [](int depth, Value::parse_event_t, Value&) { return depth < 300; }, false);
}

std::string print(const Value& value) { return value.dump(-1, ' ', false, Value::error_handler_t::replace); }

void mutate_bytes(std::string& text) {
  const std::size_t size = text.size();
  text.resize(size + 64);
  text.resize(LLVMFuzzerMutate(reinterpret_cast<std::uint8_t*>(text.data()), size, text.size()));
}

// Swaps one name or number for another, which mostly leaves a template or a list of settings well-formed.
void mutate_word(std::string& text, const std::vector<std::string>& words, Dice& dice) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyz_0123456789";
  const std::size_t inside = text.find_first_of(kLetters, dice.below(text.size() + 1));
  if (inside == std::string::npos) return mutate_bytes(text);
  const std::size_t begin = text.find_last_not_of(kLetters, inside) + 1;
  const bool numeric = std::isdigit(text[begin]) != 0 || dice.one_in(8);
  text.replace(begin, text.find_first_not_of(kLetters, inside) - begin,
               numeric ? print(dice.pick(kEdgeValues)) : dice.pick(words));
}

// A walk from the root, so that a long vocabulary is chosen no more often than its neighbours.
Value& some_value(Value& root, Dice& dice) {
  Value* value = &root;
  while (value->is_structured() && !value->empty() && !dice.one_in(5)) value = &dice.pick(*value);
  return *value;
}

Value fresh_value(const std::vector<std::string>& words, Dice& dice) {
  const std::size_t kind = dice.below(10);
  if (kind < 3) return dice.pick(kEdgeValues);
  if (kind < 5) return dice.below(70);
  if (kind < 7) return dice.pick(kEmptyValues);
  if (kind < 9) return dice.pick(words);
  return Value::array({fresh_value(words, dice), fresh_value(words, dice)});
}

void mutate_number(Value& number, Dice& dice) {
  const double old = number.get<double>();
  if (dice.one_in(2) || std::abs(old) > 1e15) {
    number = dice.pick(kEdgeValues);
  } else {
    const double nearby[] = {old + 1, old - 1, old * 2, old / 2, old * 16, -old, static_cast<double>(dice.below(70))};
    const double next = nearby[dice.below(std::size(nearby))];
    number = number.is_number_float() ? Value(next) : Value(static_cast<std::int64_t>(next));
  }
}

void mutate_members(Value& value, Value member, const std::vector<std::string>& words, Dice& dice) {
  if (!value.empty() && dice.one_in(4)) {
    value.erase(std::next(value.begin(), dice.below(value.size())));
  } else if (value.is_object()) {
    value[dice.pick(words)] = std::move(member);
  } else {
    if (!value.empty() && !dice.one_in(3)) member = dice.pick(value);
    value.insert(value.begin() + dice.below(value.size() + 1), dice.one_in(20) ? 40 : 1, member);
  }
}

void mutate_value(Value& root, const std::vector<std::string>& words, Dice& dice) {
  Value other = dice.one_in(4) ? some_value(root, dice) : fresh_value(words, dice);
  Value& value = some_value(root, dice);
  if (&value != &root && (value.is_null() || dice.one_in(6))) {
    value = std::move(other);
  } else if (value.is_structured()) {
    mutate_members(value, std::move(other), words, dice);
  } else if (value.is_number()) {
    mutate_number(value, dice);
  } else if (value.is_boolean()) {
    value = !value.get<bool>();
  } else if (dice.one_in(3)) {
    value = dice.pick(words);
  } else {
    mutate_bytes(value.get_ref<std::string&>());
  }
}

void replace_size(Value& value, std::uint64_t old, std::uint64_t fresh, bool multiples_too) {
  if (value.is_structured()) {
    for (Value& member : value) replace_size(member, old, fresh, multiples_too);
  } else if (value.is_number_unsigned()) {
    const auto number = value.get<std::uint64_t>();
    if (number == old || (multiples_too && number % old == 0)) value = number / old * fresh;
  }
}

// A size must change in every section at once, or a config would no longer agree with its tensors.
void resize(Bundle& bundle, std::uint64_t old, Dice& dice) {
  const std::uint64_t fresh = 1 + dice.below(dice.one_in(2) ? 4 : 70);
  const bool multiples_too = dice.one_in(2);
  for (Bundle::Section& section : bundle.sections) {
    Value root = parse_structure(section.content);
    if (root.is_discarded()) continue;
    replace_size(root, old, fresh, multiples_too);
    section.content = print(root);
  }
}

// A seed puts first the section that matters most.
template <class Input>
auto& some_section(Input& bundle, Dice& dice) {
  auto& section = dice.one_in(2) ? bundle.sections.front() : dice.pick(bundle.sections);
  return section.name == "copy" ? bundle.sections.front() : section;
}

}  // namespace

Mutator::Mutator(const std::string& words_file) : words_(Value::parse(std::ifstream(words_file))) {}

void Mutator::mutate(Bundle& bundle, unsigned seed) const {
  Dice dice(seed);
  if (bundle.sections.empty()) return;
  if (bundle.sections.size() > 1 && dice.one_in(100)) {
    bundle.sections.erase(bundle.sections.begin() + dice.below(bundle.sections.size()));
    return;
  }
  std::string& content = some_section(bundle, dice).content;
  if (dice.one_in(100)) return content.clear();
  Value root = parse_structure(content);
  if (root.is_discarded() && dice.one_in(3)) return mutate_word(content, words_, dice);
  if (root.is_discarded() || dice.one_in(15)) return mutate_bytes(content);
  if (const Value& size = some_value(root, dice); size.is_number_unsigned() && size != 0 && dice.one_in(3)) {
    return resize(bundle, size.get<std::uint64_t>(), dice);
  }
  mutate_value(root, words_, dice);
  content = print(root);
}

void Mutator::cross(Bundle& bundle, const Bundle& other, unsigned seed) const {
  Dice dice(seed);
  if (other.sections.empty()) return;
  const Bundle::Section& given = some_section(other, dice);
  auto own = bundle.sections.begin();
  while (own != bundle.sections.end() && own->name != given.name) ++own;
  if (own == bundle.sections.end()) return bundle.sections.push_back(given);

  Value root = parse_structure(own->content);
  Value source = parse_structure(given.content);
  if (dice.one_in(5) || given.content.empty()) {
    *own = given;
  } else if (root.is_object() && source.is_object() && !source.empty()) {
    const auto member = std::next(source.begin(), dice.below(source.size()));
    (dice.one_in(4) ? some_value(root, dice) : root[member.key()]) = member.value();
    own->content = print(root);
  } else {
    own->content.insert(dice.below(own->content.size() + 1), given.content, dice.below(given.content.size()),
                        1 + dice.below(40));
  }
}

}  // namespace strop::fuzz
