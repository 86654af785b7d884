// Every function that plugins call first checks the handles among its arguments. Handles inside
// structs and arrays are checked where they are read.
#pragma once

#include <type_traits>
#include <utility>

#include "bindings/probes.h"
#include "plugin/boundary.h"
#include "plugin/call.h"
#include "plugin/tensor_handle.h"

namespace runtime {

template <typename Argument>
void check_argument(Argument argument, bool may_be_null) {
  if constexpr (requires { check_handle(argument); }) {
    // A null stream means one row per sample.
    const bool is_optional = may_be_null || std::is_same_v<Argument, const rt_stream*>;
    if (argument != nullptr || !is_optional) check_handle(argument);
  }
}

// Zeroes an output, so that the plugin does not continue with garbage until its call fails.
template <typename Argument>
void clear_result(Argument argument) {
  if constexpr (std::is_same_v<Argument, rt_array*>) {
    if (argument != nullptr) *argument = {};
  } else if constexpr (requires { argument->struct_size = 0; }) {
    if (argument != nullptr) fill(argument, {});
  }
}

template <auto Member, typename Pointer = decltype(Member)>
struct Checked;

template <auto Member, typename Table, typename Result, typename... Arguments>
struct Checked<Member, Result (*Table::*)(Arguments...)> {
  static void install(Table& table, const char* function_name, bool takes_null) {
    unchecked = std::exchange(table.*Member, call);
    name = function_name;
    may_be_null = takes_null;
  }

  static Result call(Arguments... arguments) noexcept {
    struct Leave {
      const char* outer;
      ~Leave() { exchange_host_function(outer); }
    } const leave{exchange_host_function(name)};
    try {
      (check_argument(arguments, may_be_null), ...);
      if (can_inject_failure() && probes.before_host_call) probes.before_host_call(name);
      return unchecked(arguments...);
    } catch (...) {
      if constexpr (std::is_same_v<Result, rt_error*>) {
        return current_error_for_plugin();
      } else {
        PluginCall::fail_later(current_error());
        (clear_result(arguments), ...);
        return Result();
      }
    }
  }

  // Excludes functions that cannot fail, or that take ownership of an argument even on failure.
  static constexpr bool can_inject_failure() {
    return std::is_same_v<Result, rt_error*> &&
           !std::is_same_v<Checked, Checked<&rt_host::error_create>> &&
           !std::is_same_v<Checked, Checked<&rt_host::work_wait>> &&
           !std::is_same_v<Checked, Checked<&rt_host::function_apply>> &&
           !std::is_same_v<Checked, Checked<&rt_matmuls_extension::replace>>;
  }

  static inline Result (*unchecked)(Arguments...) = nullptr;
  static inline const char* name = nullptr;
  static inline bool may_be_null = false;
};

// Replaces the table's `Member` by a function that checks its arguments and lets no exception out.
template <auto Member, typename Table>
void add_checks(Table& table, const char* name, bool takes_null = false) {
  Checked<Member>::install(table, name, takes_null);
}

}  // namespace runtime
