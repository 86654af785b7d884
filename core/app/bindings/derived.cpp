// Implements the extension for the files that a model derives.
#include "bindings/tables.h"
#include "model/blueprint.h"
#include "plugin/call.h"

namespace runtime {
namespace {

using Maker = rt_error* (*)(void* context, const char** text);

std::string text_from(Maker make, void* context) {
  const char* text = nullptr;
  PluginCall::call_back([&] { return make(context, &text); });
  return required_text(text, "the text of a derived file");
}

}  // namespace

rt_derived_extension derived_extension() {
  return {sizeof(rt_derived_extension),
          [](rt_blueprint* blueprint, const char* name, const char* key, Maker make, void* context,
             const char** out) {
            return guard([&] {
              if (make == nullptr) fail("got a null pointer, expected the function `make`");
              const Derivation wanted{required_text(name, "a name"), required_text(key, "a key"),
                                      [&] { return text_from(make, context); }};
              *out = static_cast<Blueprint*>(blueprint)->derive(wanted).c_str();
            });
          },
          [](rt_blueprint* blueprint, const char* name, const char** out) {
            return guard([&] {
              const std::string key = required_text(name, "a name");
              *out = static_cast<Blueprint*>(blueprint)
                         ->derive({"data-" + key + ".txt", key, nullptr})
                         .c_str();
            });
          }};
}

}  // namespace runtime
