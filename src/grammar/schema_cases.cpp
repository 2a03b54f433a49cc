#include "grammar/schema_cases.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/json.h"
#include "base/report.h"

namespace strop {

unsigned json_types::of(const OrderedJson& value) {
  constexpr unsigned kOfKind[] = {kNull, kBoolean, kInteger, kString, kArray, kObject};
  if (value.is(OrderedJson::Kind::kNumber) && value.number() != std::floor(value.number())) return kFraction;
  return kOfKind[static_cast<int>(value.kind)];
}

std::vector<SchemaCase> SchemaCases::expand(const Conjunction& schemas) {
  std::vector<SchemaCase> cases(1);
  for (const Node schema : schemas) apply(schema, cases);
  return cases;
}

void SchemaCases::apply(Node schema, std::vector<SchemaCase>& cases) {
  using Kind = OrderedJson::Kind;
  effort_.spend(20 + cases.size());
  if (schema->is_false()) cases.clear();
  if (schema->is(Kind::kBoolean) || cases.empty()) return;
  if (!schema->is(Kind::kObject)) document_.reject(schema, "a schema must be an object, true or false");
  if (std::ranges::count(path_, schema) > 0)
    document_.reject(schema, "\"$ref\" leads back here without a list or an object in between");
  if (path_.size() == Json::kMaxDepth)
    document_.reject(schema, fmt::format("references and unions nest deeper than {} levels", Json::kMaxDepth));
  if (const Node negated = document_.member(schema, "not")) {
    if (negated->is_true() || (negated->is(Kind::kObject) && negated->keys.empty())) return cases.clear();
    if (!negated->is_false()) document_.refuse(schema, "not");
  }
  for (const std::string_view name : {"if", "$dynamicRef", "$recursiveRef"}) {
    if (document_.member(schema, name) != nullptr) document_.refuse(schema, name);
  }
  const unsigned types = declared_types(schema);
  for (SchemaCase& each : cases) {
    effort_.spend(each.schemas.size());
    each.types &= types;
    if (std::ranges::count(each.schemas, schema) == 0) each.schemas.push_back(schema);
  }
  std::erase_if(cases, [](const SchemaCase& each) { return each.types == 0; });
  path_.push_back(schema);
  if (const Node referent = document_.referent(schema)) apply(referent, cases);
  if (const Node parts = document_.keyword(schema, "allOf", Kind::kArray)) {
    for (const OrderedJson& part : parts->items) apply(&part, cases);
  }
  apply_union(schema, "anyOf", cases);
  apply_union(schema, "oneOf", cases);
  path_.pop_back();
}

void SchemaCases::apply_union(Node schema, std::string_view keyword, std::vector<SchemaCase>& cases) {
  const Node branches = document_.keyword(schema, keyword, OrderedJson::Kind::kArray);
  if (branches == nullptr) return;
  const Node discriminator = document_.member(schema, "discriminator");
  const Node tag = discriminator != nullptr ? document_.member(discriminator, "propertyName") : nullptr;
  std::vector<SchemaCase> all;
  for (const OrderedJson& branch : branches->items) {
    std::vector<SchemaCase> taken = cases;
    for (SchemaCase& each : taken) {
      if (tag != nullptr) each.tags.push_back(tag->text);
      for (std::size_t i = 0; keyword == "oneOf" && i < branches->items.size(); ++i) {
        if (&branches->items[i] != &branch) each.rivals.push_back({schema, &branches->items[i]});
      }
      effort_.spend(40 + each.schemas.size() + each.rivals.size() + each.tags.size());
    }
    apply(&branch, taken);
    std::ranges::move(taken, std::back_inserter(all));
  }
  cases = std::move(all);
}

unsigned SchemaCases::declared_types(Node schema) {
  using namespace json_types;
  constexpr std::pair<std::string_view, unsigned> kNames[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kInteger | kFraction},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  const Node type = document_.member(schema, "type");
  if (type == nullptr) return kAll;
  unsigned types = 0;
  for (const OrderedJson& name : type->is(OrderedJson::Kind::kArray) ? std::span(type->items) : std::span(type, 1)) {
    effort_.spend(1);
    const auto* known = std::ranges::find_if(kNames, [&](const auto& entry) { return entry.first == name.text; });
    if (known == std::end(kNames) || !name.is(OrderedJson::Kind::kString)) {
      document_.reject(
          schema, fmt::format("\"type\" must be null, boolean, integer, number, string, array or object, found {:.60}",
                              printable(name.dump())));
    }
    types |= known->second;
  }
  return types;
}

bool SchemaCases::has(const SchemaCase& chosen, std::initializer_list<std::string_view> keywords) {
  return std::ranges::any_of(chosen.schemas, [&](Node schema) {
    return std::ranges::any_of(keywords,
                               [&](std::string_view name) { return document_.member(schema, name) != nullptr; });
  });
}

unsigned SchemaCases::written_types(const SchemaCase& chosen) {
  if (has(chosen, {"type", "enum", "const"})) return chosen.types;
  const unsigned described = (has(chosen, {"properties", "required"}) ? json_types::kObject : 0) |
                             (has(chosen, {"items", "prefixItems"}) ? json_types::kArray : 0);
  return described != 0 ? described : chosen.types;
}

std::optional<std::vector<SchemaCases::Node>> SchemaCases::constants(const SchemaCase& chosen) {
  std::optional<std::vector<Node>> kept;
  const auto keep_only = [&](std::span<const OrderedJson> values) {
    std::set<std::string> listed;
    for (const OrderedJson& value : values) effort_.spend(20 + listed.insert(canonical_json(value)).first->size());
    if (!kept) {
      kept.emplace();
      for (const OrderedJson& value : values) kept->push_back(&value);
    }
    std::erase_if(*kept, [&](Node value) {
      return (json_types::of(*value) & chosen.types) == 0 || !listed.contains(canonical_json(*value));
    });
  };
  for (const Node schema : chosen.schemas) {
    if (const Node only = document_.member(schema, "const")) keep_only({only, 1});
    if (const Node list = document_.keyword(schema, "enum", OrderedJson::Kind::kArray)) keep_only(list->items);
  }
  return kept;
}

std::set<std::string_view> SchemaCases::required(const SchemaCase& chosen) {
  std::set<std::string_view> all;
  for (const Node schema : chosen.schemas) {
    const Node list = document_.keyword(schema, "required", OrderedJson::Kind::kArray);
    for (std::size_t i = 0; list != nullptr && i < list->items.size(); ++i) {
      effort_.spend(10);
      if (!list->items[i].is(OrderedJson::Kind::kString)) document_.reject(schema, "\"required\" must list strings");
      all.insert(list->items[i].text);
    }
  }
  return all;
}

std::vector<std::string> SchemaCases::names(const SchemaCase& chosen) {
  std::vector<std::string> ordered;
  std::set<std::string_view> seen;
  const auto add = [&](std::string_view name) {
    effort_.spend(10 + name.size());
    if (seen.insert(name).second) ordered.emplace_back(name);
  };
  for (const Node schema : chosen.schemas) {
    if (const Node declared = document_.keyword(schema, "properties", OrderedJson::Kind::kObject))
      std::ranges::for_each(declared->keys, add);
  }
  std::ranges::for_each(required(chosen), add);
  std::ranges::for_each(chosen.tags, add);
  return ordered;
}

bool SchemaCases::is_open(const SchemaCase& chosen) {
  // Generators give a free-form object an empty "properties". At the top, it stands for a tool without parameters.
  const bool empty_closes =
      std::ranges::count(chosen.schemas, document_.root()) > 0 || has(chosen, {"additionalProperties"});
  const auto closes = [&](Node schema) {
    const Node declared = document_.member(schema, "properties");
    return declared != nullptr && (empty_closes || !declared->keys.empty());
  };
  return std::ranges::none_of(chosen.schemas, closes) || has(chosen, {"patternProperties"}) ||
         std::ranges::any_of(chosen.schemas, [&](Node schema) {
           const Node others = document_.member(schema, "additionalProperties");
           return others != nullptr && !others->is_false();
         });
}

Conjunction SchemaCases::property(const SchemaCase& chosen, std::string_view name) {
  Conjunction all;
  for (const Node schema : chosen.schemas) {
    const std::size_t before = all.size();
    const Node declared = document_.keyword(schema, "properties", OrderedJson::Kind::kObject);
    if (const Node own = declared != nullptr ? document_.member(declared, name) : nullptr) all.push_back(own);
    const Node patterns = document_.keyword(schema, "patternProperties", OrderedJson::Kind::kObject);
    for (std::size_t i = 0; patterns != nullptr && i < patterns->keys.size(); ++i) {
      effort_.spend(name.size());
      const SharedLanguage matching = document_.pattern(schema, "patternProperties", patterns->keys[i]);
      if (matching && matching->contains(name)) all.push_back(&patterns->items[i]);
    }
    const Node others = document_.member(schema, "additionalProperties");
    if (all.size() == before && others != nullptr) all.push_back(others);
  }
  return all;
}

void SchemaCases::check_rivals(const SchemaCase& chosen) {
  constexpr int kDeepestDifference = 3;
  for (const auto& [owner, branch] : chosen.rivals) {
    if (!excludes(chosen, Conjunction{branch}, kDeepestDifference))
      document_.refuse(owner, "oneOf", "its branches may overlap, as those of \"anyOf\" are allowed to");
  }
}

bool SchemaCases::excludes(const SchemaCase& written, const Conjunction& other, int depth) {
  return std::ranges::all_of(expand(other), [&](const SchemaCase& each) { return excludes(written, each, depth); });
}

// True only where types, constants or properties prove it.
bool SchemaCases::excludes(const SchemaCase& written, const SchemaCase& other, int depth) {
  if (constants(written)) {
    SchemaCase both{.schemas = written.schemas, .types = written.types & other.types};
    both.schemas.insert(both.schemas.end(), other.schemas.begin(), other.schemas.end());
    return constants(both)->empty();
  }
  unsigned shared = written_types(written) & other.types;
  // A fraction may be written as 2.0.
  if ((written_types(written) & json_types::kFraction) != 0) shared |= other.types & json_types::kInteger;
  if (const auto listed = constants(other)) {
    unsigned types = 0;
    for (const Node value : *listed) types |= json_types::of(*value);
    shared &= types;
  }
  if (shared != json_types::kObject || depth == 0) return shared == 0;
  const std::vector<std::string> own_names = names(written);
  const auto is_never_written = [&](std::string_view name) {
    effort_.spend(own_names.size());
    return std::ranges::count(own_names, name) == 0;
  };
  if (!is_open(written) && std::ranges::any_of(required(other), is_never_written)) return true;
  std::set<std::string_view> present = required(written);
  present.insert(written.tags.begin(), written.tags.end());
  present.merge(required(other));
  return std::ranges::any_of(present, [&](std::string_view name) {
    const Conjunction theirs = property(other, name);
    return std::ranges::all_of(expand(property(written, name)),
                               [&](const SchemaCase& mine) { return excludes(mine, theirs, depth - 1); });
  });
}

}  // namespace strop
