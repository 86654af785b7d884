#include "plugin_host.h"

struct rt_error {
  std::string message;
};

namespace {

const rt_host kHost = [] {
  auto host = rt::sized<rt_host>();
  host.log = [](auto /*level*/, const char* /*message*/) {};
  host.error_code = [](const rt_error* /*error*/) -> int32_t { return RT_BAD_INPUT; };
  host.error_message = [](const rt_error* error) { return error->message.c_str(); };
  host.error_destroy = [](rt_error* error) { delete error; };
  host.option_refuse = [](const rt_options* /*options*/, const char* /*name*/, const char* reason) {
    return new rt_error{reason};
  };
  host.option_get = [](const rt_options* /*options*/, const char* name,
                       rt_value* out) -> rt_error* {
    out->kind = std::string_view(name) == "max_skipped" ? RT_VALUE_INT : RT_VALUE_NONE;
    out->integer = 1;
    return nullptr;
  };
  rt::detail::host_table = &kHost;
  return host;
}();

}  // namespace
