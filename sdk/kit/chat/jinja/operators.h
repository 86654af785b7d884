// Python's operators, subscripts and iteration.
#pragma once

#include "value.h"

namespace rt::jinja {

// Returns the list that a for loop goes through.
Value items_of(const Value& value);
// Returns an undefined value if there is no such key or index.
Value item(const Value& holder, const Value& key);
Value slice(const Value& value, const Value& start, const Value& stop, const Value& step);

bool is_less(const Value& left, const Value& right);
// `sign` is "in", "not in" or a sign such as "<=".
bool compare(std::string_view sign, const Value& left, const Value& right);
// `sign` is "~" or an arithmetic sign.
Value operate(std::string_view sign, const Value& left, const Value& right);

}  // namespace rt::jinja
