#include <spdlog/spdlog.h>

#include <deque>
#include <mutex>

#include "base/random.h"
#include "bindings/host_table.h"
#include "bindings/tables.h"
#include "config/section.h"
#include "model/blueprint.h"

namespace runtime {
namespace {

// Strings point into the section. Lists are few and small, so they are never freed.
rt_value to_abi(const Value& value);

rt_value list_of(std::vector<rt_value> items) {
  static std::mutex mutex;
  static std::deque<std::vector<rt_value>> kept;
  const std::scoped_lock lock(mutex);
  const auto& list = kept.emplace_back(std::move(items));
  return {.kind = RT_VALUE_LIST, .count = static_cast<int32_t>(list.size()), .items = list.data()};
}

rt_value to_abi(const Value& value) {
  if (const auto* flag = value.get_if<bool>())
    return {.kind = RT_VALUE_BOOL, .integer = *flag ? 1 : 0};
  if (const auto* integer = value.get_if<int64_t>())
    return {.kind = RT_VALUE_INT, .integer = *integer};
  if (const auto* real = value.get_if<double>()) return {.kind = RT_VALUE_FLOAT, .real = *real};
  if (const auto* text = value.get_if<std::string>()) {
    return {.kind = RT_VALUE_STRING, .string = text->c_str()};
  }
  std::vector<rt_value> items;
  if (const auto* table = value.get_if<Value::Table>()) {
    for (size_t i = 0; i < table->names.size(); ++i) {
      const rt_value name{.kind = RT_VALUE_STRING, .string = table->names[i].c_str()};
      items.push_back(list_of({name, to_abi(table->values[i])}));
    }
  } else {
    for (const Value& item : value.get<Value::List>()) items.push_back(to_abi(item));
  }
  return list_of(std::move(items));
}

void add_basic_functions(rt_host& host) {
  host.error_create = [](int32_t code, const char* message) {
    return new rt_error{code == RT_BAD_INPUT || code == RT_DAMAGED_SAMPLE ? code : RT_FAILED,
                        message != nullptr ? message : "no message"};
  };
  host.error_code = [](const rt_error* error) { return error->code; };
  host.error_message = [](const rt_error* error) { return error->message.c_str(); };
  host.error_destroy = [](rt_error* error) { delete error; };
  host.log = [](int32_t level, const char* message) {
    spdlog::log(level == RT_LOG_INFO ? spdlog::level::info : spdlog::level::warn, "{}",
                required_text(message, "a message"));
  };
  host.option_get = [](const rt_options* options, const char* name, rt_value* out) {
    return guard([&] {
      const Value* value =
          static_cast<const Section*>(options)->value(required_text(name, "a key"));
      *out = value != nullptr ? to_abi(*value) : rt_value{};
    });
  };
  host.option_refuse = [](const rt_options* options, const char* name, const char* reason) {
    return guard([&] {
      static_cast<const Section*>(options)->refuse(required_text(name, "a key"), "{}",
                                                   required_text(reason, "a reason"));
    });
  };
  host.random_words = [](uint64_t key, const char* site, uint64_t first, int64_t count,
                         uint32_t* out) {
    RandomKey(key)
        .child(required_text(site, "a site"))
        .words(first, count, span_of(out, count).data());
  };
}

template <typename Declaration>
rt_error* add_declaration(rt_blueprint* blueprint, const Declaration* declaration) {
  return guard([&] { static_cast<Blueprint*>(blueprint)->add(widen(declaration)); });
}

template <auto List>
auto declaration_at(const rt_blueprint* blueprint, int32_t index) {
  const auto& list = static_cast<const Blueprint*>(blueprint)->*List;
  return index >= 0 && index < std::ssize(list) ? &list[index] : nullptr;
}

void add_blueprint_functions(rt_host& host) {
  host.blueprint_add_parameter = add_declaration<rt_parameter>;
  host.blueprint_add_source = add_declaration<rt_source>;
  host.blueprint_add_unit = add_declaration<rt_unit>;
  host.blueprint_add_field = add_declaration<rt_field>;
  host.blueprint_add_term = add_declaration<rt_term>;
  host.blueprint_add_property = [](rt_blueprint* blueprint, const char* name, const char* text) {
    return guard([&] {
      const std::string key = required_text(name, "a name");
      if (key.starts_with("runtime.") && key != RT_PROPERTY_MIXES_ROWS)
        fail("property {}: names that start with \"runtime.\" are the host's; rename it", key);
      static_cast<Blueprint*>(blueprint)->properties[key] = required_text(text, "a text");
    });
  };
  host.blueprint_add_file = [](rt_blueprint* blueprint, const char* name, const char* text) {
    return guard([&] {
      static_cast<Blueprint*>(blueprint)->add_file(required_text(name, "a name"),
                                                   required_text(text, "a text"));
    });
  };
  host.blueprint_parameter = declaration_at<&Blueprint::parameters>;
  host.blueprint_unit = declaration_at<&Blueprint::units>;
  host.blueprint_field = declaration_at<&Blueprint::fields>;
  host.blueprint_property = [](const rt_blueprint* blueprint, const char* name) {
    const auto& properties = static_cast<const Blueprint*>(blueprint)->properties;
    const auto found = properties.find(required_text(name, "a name"));
    return found != properties.end() ? found->second.c_str() : nullptr;
  };
}

}  // namespace

const rt_host& host_table() {
  static const rt_host table = [] {
    rt_host host{sizeof(rt_host), RT_ABI_MAJOR, RT_ABI_MINOR};
    add_basic_functions(host);
    add_blueprint_functions(host);
    add_tensor_functions(host);
    add_operator_functions(host);
    add_function_apply(host);
    add_data_functions(host);
    add_pass_functions(host);
    add_layer_functions(host);
    add_layout_functions(host);
    add_step_functions(host);
    add_task_functions(host);
    add_extension_lookup(host);
    add_handle_checks(host);
    return host;
  }();
  return table;
}

}  // namespace runtime
