#pragma once

#include "jinja/value.h"

// What Jinja and Python do to values. Whatever is not supported throws an Error that names it.
namespace strop::jinja {

// operators.cpp
Value apply_operator(std::string_view name, const Value& left, const Value& right);
bool compare(std::string_view name, const Value& left, const Value& right);
/// `object.name`: a method first, then an item.
Value get_attribute(const Value& object, const Value& name);
/// `object[key]`: an item first, then a method.
Value get_item(const Value& object, const Value& key);
Value get_slice(const Value& object, const Value& start, const Value& stop, const Value& step);

// methods.cpp
bool has_method(const Value& object, std::string_view name);
Value call_method(const Value& object, std::string_view name, Call& call);
/// A dict's members as tuples.
Items pairs_of(const Value& dict);

// filters.cpp and tests.cpp
Value apply_filter(std::string_view name, const Value& subject, Call call);
bool apply_test(std::string_view name, const Value& subject, Call call);

// functions.cpp
/// A global function other than `namespace`; undefined if there is none of that name.
Value find_function(std::string_view name);
/// The arguments of `dict` or `namespace`.
Members members_from(Call& call);

}  // namespace strop::jinja
