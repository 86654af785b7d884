// The methods, filters, tests and functions that a template can use. Each refuses an unknown name.
#pragma once

#include "value.h"

namespace rt::jinja {

Value call_method(const std::string& name, const Value& subject, const Arguments& arguments);
Value apply_filter(const std::string& name, const Value& subject, const Arguments& arguments);
bool passes_test(const std::string& name, const Value& subject, const Arguments& arguments);
Value call_function(const std::string& name, Context& context, const Arguments& arguments);

}  // namespace rt::jinja
