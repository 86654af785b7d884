// An extension is a table of functions that plugins look up by name. A new feature adds one here,
// and leaves rt_host unchanged.
#include <map>
#include <string_view>

#include "bindings/checked.h"
#include "bindings/tables.h"

namespace runtime {
namespace {

const rt_errors_extension* errors_extension() {
  static rt_errors_extension table{sizeof(table),
                                   [](const rt_error* error) { return error->system_code; }};
  add_checks<&rt_errors_extension::system_code>(table, "system_code");
  return &table;
}

}  // namespace

void add_extension_lookup(rt_host& host) {
  host.extension = [](const char* name) -> const void* {
    static const std::map<std::string_view, const void*> extensions{
        {RT_ERRORS_EXTENSION, errors_extension()}};
    const auto found = extensions.find(required_text(name, "an extension's name"));
    return found != extensions.end() ? found->second : nullptr;
  };
}

}  // namespace runtime
