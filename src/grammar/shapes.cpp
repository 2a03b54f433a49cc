#include "grammar/shapes.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/error.h"
#include "base/report.h"
#include "grammar/numbers.h"
#include "grammar/regex.h"
#include "grammar/schema_cases.h"
#include "grammar/string_formats.h"
#include "text/utf8.h"

namespace strop {
namespace {

class ShapeReader {
 public:
  using Node = SchemaDocument::Node;
  using Kind = OrderedJson::Kind;

  ShapeReader(SchemaDocument& document, Effort& effort)
      : document_(document),
        effort_(effort),
        cases_(document, effort),
        any_text_(std::make_shared<Language>(Language::at_least(0, effort))) {}

  Shapes read() {
    Shapes shapes;
    id_of({document_.root()});
    while (shapes.size() < waiting_.size()) shapes.push_back(shape_of(*waiting_[shapes.size()]));
    for (Shape& shape : shapes) {
      for (ArrayShape& array : shape.arrays) check_unique(array, shapes);
    }
    return shapes;
  }

 private:
  ShapeId id_of(Conjunction schemas) {
    effort_.spend(40 + schemas.size());
    // Each use of a definition would otherwise get a shape of its own.
    for (Node& schema : schemas) {
      const Node referent = schema->keys.size() == 1 ? document_.referent(schema) : nullptr;
      if (referent != nullptr) schema = referent;
    }
    const auto [place, is_new] = ids_.emplace(std::move(schemas), static_cast<ShapeId>(waiting_.size()));
    if (is_new) waiting_.push_back(&place->first);
    return place->second;
  }

  Shape shape_of(const Conjunction& schemas) {
    using namespace json_types;
    Shape shape;
    std::set<std::string> seen;
    const auto add_constant = [&](const OrderedJson& value) {
      if (seen.insert(canonical_json(value)).second) shape.constants.push_back(value);
    };
    for (const SchemaCase& each : cases_.expand(schemas)) {
      cases_.check_rivals(each);
      if (const auto constants = cases_.constants(each)) {
        for (const Node value : admitted(each, *constants)) add_constant(*value);
        continue;
      }
      const unsigned types = cases_.written_types(each);
      if ((types & kNull) != 0) add_constant({});
      if ((types & kBoolean) != 0) {
        for (const char* truth : {"true", "false"}) add_constant({.kind = Kind::kBoolean, .text = truth});
      }
      if ((types & kInteger) != 0) shape.numbers.push_back(number_of(number_rules(each)));
      if ((types & kString) != 0) shape.texts.push_back(text_of(each));
      if ((types & kArray) != 0) shape.arrays.push_back(array_of(each));
      if ((types & kObject) != 0) shape.objects.push_back(object_of(each));
    }
    return shape;
  }

  // The constants that the case's other keywords allow.
  std::vector<Node> admitted(const SchemaCase& each, std::vector<Node> constants) {
    std::optional<TextShape> text;
    std::optional<NumberRules> rules;
    std::erase_if(constants, [&](Node value) {
      if (value->is(Kind::kString)) {
        if (!text) text = text_of(each);
        const auto length = value->text.size() - std::ranges::count_if(value->text, is_continuation_byte);
        return !text->language->contains(value->text) || length > text->longest.value_or(length);
      }
      if (value->is(Kind::kNumber)) {
        if (!rules) rules = number_rules(each);
        const double number = value->number();
        effort_.spend(rules->bounds.size() + rules->divisors.size());
        return std::ranges::any_of(rules->bounds, [&](const NumberBound& bound) { return !bound.admits(number); }) ||
               std::ranges::any_of(rules->divisors, [&](int divisor) { return std::fmod(number, divisor) != 0; });
      }
      constexpr std::string_view kBeside = "it stands beside \"enum\" or \"const\"";
      if (value->is(Kind::kArray)) {
        refuse_all(each,
                   {"items", "prefixItems", "minItems", "maxItems", "uniqueItems", "contains", "unevaluatedItems"},
                   kBeside);
      } else if (value->is(Kind::kObject)) {
        refuse_all(
            each,
            {"properties", "required", "additionalProperties", "patternProperties", "propertyNames", "minProperties",
             "maxProperties", "dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"},
            kBeside);
      }
      return false;
    });
    return constants;
  }

  void refuse_all(const SchemaCase& each, std::initializer_list<std::string_view> keywords,
                  std::string_view reason = {}) {
    for (const Node schema : each.schemas) {
      for (const std::string_view name : keywords) {
        if (document_.member(schema, name) != nullptr) document_.refuse(schema, name, reason);
      }
    }
  }

  void read_counts(const SchemaCase& each, std::string_view counted, std::uint64_t& fewest,
                   std::optional<std::uint64_t>& most) {
    for (const Node schema : each.schemas) {
      fewest = std::max(fewest, document_.count(schema, fmt::format("min{}", counted)).value_or(0));
      const std::optional<std::uint64_t> limit = document_.count(schema, fmt::format("max{}", counted));
      if (limit) most = std::min(*limit, most.value_or(*limit));
    }
  }

  NumberRules number_rules(const SchemaCase& each) {
    NumberRules rules{.is_integer = (each.types & json_types::kFraction) == 0};
    for (const Node schema : each.schemas) {
      for (const bool is_lower : {true, false}) {
        const auto add = [&](Node limit, bool is_exclusive) {
          if (limit == nullptr) return;
          rules.bounds.push_back(
              {.spelling = limit->text, .value = limit->number(), .is_lower = is_lower, .is_exclusive = is_exclusive});
        };
        const std::string_view exclusive_name = is_lower ? "exclusiveMinimum" : "exclusiveMaximum";
        const Node exclusive = document_.member(schema, exclusive_name);
        // In draft 4 and OpenAPI 3.0 it is a flag on the other keyword.
        const bool is_flag = exclusive != nullptr && exclusive->is(Kind::kBoolean);
        add(document_.keyword(schema, is_lower ? "minimum" : "maximum", Kind::kNumber),
            is_flag && exclusive->is_true());
        if (!is_flag) add(document_.keyword(schema, exclusive_name, Kind::kNumber), true);
      }
      const Node step = document_.keyword(schema, "multipleOf", Kind::kNumber);
      if (step == nullptr) continue;
      const double divisor = step->number();
      if (divisor >= 1 && divisor <= NumberRules::kMostDivisor && divisor == std::floor(divisor)) {
        rules.divisors.push_back(static_cast<int>(divisor));
        rules.is_integer = true;
      } else {
        document_.refuse(schema, "multipleOf",
                         fmt::format("it is not an integer from 1 to {}", NumberRules::kMostDivisor));
      }
    }
    return rules;
  }

  NumberShape number_of(const NumberRules& rules) {
    std::string key = rules.is_integer ? "integer" : "number";
    for (const NumberBound& bound : rules.bounds)
      key += fmt::format(" {} {} {}", bound.is_lower, bound.is_exclusive, bound.spelling);
    for (const int divisor : rules.divisors) key += fmt::format(" {}", divisor);
    effort_.spend(key.size());
    SharedLanguage& language = numbers_[key];
    if (!language) language = std::make_shared<Language>(number_language(rules, effort_));
    return {.spellings = language, .is_integer = rules.is_integer};
  }

  SharedLanguage format_of(Node schema) {
    const Node format = document_.keyword(schema, "format", Kind::kString);
    if (format == nullptr) return nullptr;
    if (const std::optional<std::string> expression = format_expression(format->text)) {
      SharedLanguage& language = formats_[format->text];
      if (!language) language = std::make_shared<Language>(matching_whole(*expression, effort_));
      return language;
    }
    // zod gives each of its own formats a pattern that defines it.
    if (document_.member(schema, "pattern") == nullptr)
      document_.refuse(schema, "format", fmt::format("\"{:.60}\" is not a known one", printable(format->text)));
    return nullptr;
  }

  TextShape text_of(const SchemaCase& each) {
    TextShape text{.language = any_text_};
    const auto narrow = [&](const SharedLanguage& other) {
      if (!other) return;
      text.language =
          text.language == any_text_ ? other : std::make_shared<Language>(text.language->intersection(*other, effort_));
    };
    for (const Node schema : each.schemas) {
      if (const Node pattern = document_.keyword(schema, "pattern", Kind::kString))
        narrow(document_.pattern(schema, "pattern", pattern->text));
      narrow(format_of(schema));
    }
    std::uint64_t shortest = 0;
    read_counts(each, "Length", shortest, text.longest);
    if (shortest > 0) narrow(std::make_shared<Language>(Language::at_least(shortest, effort_)));
    return text;
  }

  ArrayShape array_of(const SchemaCase& each) {
    refuse_all(each, {"contains", "unevaluatedItems"});
    ArrayShape array;
    read_counts(each, "Items", array.fewest, array.most);
    std::vector<Conjunction> first;
    Conjunction others;
    for (const Node schema : each.schemas) {
      Node listed = document_.keyword(schema, "prefixItems", Kind::kArray);
      Node rest = document_.member(schema, "items");
      // Before draft 2020-12, a tuple's items were a list.
      if (rest != nullptr && rest->is(Kind::kArray))
        listed = std::exchange(rest, document_.member(schema, "additionalItems"));
      const std::size_t count = listed != nullptr ? listed->items.size() : 0;
      effort_.spend((first.size() + count) * (others.size() + 1));
      if (count > first.size()) first.resize(count, others);
      for (std::size_t i = 0; i < first.size(); ++i) {
        if (i < count || rest != nullptr) first[i].push_back(i < count ? &listed->items[i] : rest);
      }
      if (rest != nullptr) others.push_back(rest);
    }
    for (Conjunction& item : first) array.first_items.push_back(id_of(std::move(item)));
    array.other_items = id_of(std::move(others));
    for (const Node schema : each.schemas) {
      const Node unique = document_.keyword(schema, "uniqueItems", Kind::kBoolean);
      if (unique == nullptr || !unique->is_true() || array.most.value_or(2) < 2) continue;
      array.unique_items.emplace();
      unique_lists_[array.other_items] = schema;
    }
    return array;
  }

  void check_unique(ArrayShape& array, const Shapes& shapes) {
    if (!array.unique_items) return;
    const Shape& item = shapes[array.other_items];
    const std::size_t count = item.constants.size();
    const bool is_possible = item.texts.empty() && item.numbers.empty() && item.arrays.empty() &&
                             item.objects.empty() && array.first_items.empty() && count <= ArrayShape::kMostUnique &&
                             array.fewest <= 1 && array.most.value_or(count) >= count;
    array.unique_items = is_possible ? std::optional(item.constants) : std::nullopt;
    if (is_possible) return;
    document_.refuse(
        unique_lists_[array.other_items], "uniqueItems",
        fmt::format("that takes items from an \"enum\" of at most {} values, and no bounds on their number",
                    ArrayShape::kMostUnique));
  }

  Language allowed_names(const SchemaCase& each) {
    Conjunction schemas;
    for (const Node schema : each.schemas) {
      if (const Node rule = document_.member(schema, "propertyNames")) schemas.push_back(rule);
    }
    Language allowed;
    for (const SchemaCase& name : cases_.expand(schemas)) {
      if ((name.types & json_types::kString) == 0) continue;
      cases_.check_rivals(name);
      if (const auto constants = cases_.constants(name)) {
        std::vector<std::string> listed;
        for (const Node value : admitted(name, *constants)) {
          if (value->is(Kind::kString)) listed.push_back(value->text);
        }
        allowed = allowed.united(Language::of(listed, effort_), effort_);
        continue;
      }
      const TextShape text = text_of(name);
      const Language too_long = text.longest ? Language::at_least(*text.longest + 1, effort_) : Language();
      allowed = allowed.united(text.language->without(too_long, effort_), effort_);
    }
    return allowed;
  }

  // Splits the free names by the patterns that they match, since those decide a value's schemas.
  std::vector<ObjectShape::Extra> extras_of(const SchemaCase& each, Language names) {
    struct Region {
      Language names;
      Conjunction schemas{};
      bool has_matched = false;
    };
    std::vector<Region> regions = {{.names = std::move(names)}};
    for (const Node schema : each.schemas) {
      const Node patterns = document_.keyword(schema, "patternProperties", Kind::kObject);
      for (std::size_t i = 0; patterns != nullptr && i < patterns->keys.size(); ++i) {
        const SharedLanguage matching = document_.pattern(schema, "patternProperties", patterns->keys[i]);
        for (std::size_t r = 0, count = regions.size(); matching && r < count; ++r) {
          Region inside{regions[r].names.intersection(*matching, effort_), regions[r].schemas, true};
          inside.schemas.push_back(&patterns->items[i]);
          regions[r].names = regions[r].names.without(*matching, effort_);
          regions.push_back(std::move(inside));
        }
        std::erase_if(regions, [](const Region& region) { return region.names.is_empty(); });
      }
      const Node others = document_.member(schema, "additionalProperties");
      for (Region& region : regions) {
        if (!std::exchange(region.has_matched, false) && others != nullptr) region.schemas.push_back(others);
      }
    }
    std::vector<ObjectShape::Extra> extras;
    for (Region& region : regions)
      extras.push_back({std::make_shared<Language>(std::move(region.names)), id_of(std::move(region.schemas))});
    return extras;
  }

  ObjectShape object_of(const SchemaCase& each) {
    static const OrderedJson nothing{.kind = Kind::kBoolean, .text = "false"};
    refuse_all(each, {"dependencies", "dependentRequired", "dependentSchemas", "unevaluatedProperties"});
    ObjectShape object;
    read_counts(each, "Properties", object.fewest, object.most);
    std::set<std::string_view> required = cases_.required(each);
    required.insert(each.tags.begin(), each.tags.end());
    const Language allowed = allowed_names(each);
    const std::vector<std::string> names = cases_.names(each);
    for (const std::string& name : names) {
      const ShapeId value = id_of(allowed.contains(name) ? cases_.property(each, name) : Conjunction{&nothing});
      object.members.push_back({.name = name, .value = value, .is_required = required.contains(name)});
    }
    if (cases_.is_open(each)) object.extras = extras_of(each, allowed.without(Language::of(names, effort_), effort_));
    if (object.fewest > names.size() + (object.extras.empty() ? 0 : 1)) {
      refuse_all(each, {"minProperties"}, "it needs names that the schema does not give");
      object.fewest = 0;
    }
    return object;
  }

  SchemaDocument& document_;
  Effort& effort_;
  SchemaCases cases_;
  SharedLanguage any_text_;
  std::map<Conjunction, ShapeId> ids_;
  std::vector<const Conjunction*> waiting_;  ///< by id
  std::map<std::string, SharedLanguage> numbers_;
  std::map<std::string, SharedLanguage> formats_;
  std::map<ShapeId, Node> unique_lists_;  ///< by their items
};

}  // namespace

Shapes read_schema(std::string_view text, const SchemaOptions& options, Effort& effort) {
  SchemaDocument document(text, options, effort);
  return ShapeReader(document, effort).read();
}

}  // namespace strop
