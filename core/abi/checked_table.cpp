// Every function of the host's table first checks the handles among its arguments. Handles inside
// structs and arrays are checked where they are read.
#include <type_traits>

#include "abi/call.h"
#include "abi/probes.h"
#include "abi/tables.h"
#include "abi/tensor.h"

namespace runtime {
namespace {

template <typename Argument>
void check_argument(Argument argument, bool may_be_null) {
  if constexpr (requires { check_handle(argument); }) {
    // A null stream stands for one row per sample.
    const bool is_optional = may_be_null || std::is_same_v<Argument, const rt_stream*>;
    if (argument != nullptr || !is_optional) check_handle(argument);
  }
}

// So that the plugin does not go on with garbage until its call fails.
template <typename Argument>
void clear_result(Argument argument) {
  if constexpr (std::is_same_v<Argument, rt_array*>) {
    if (argument != nullptr) *argument = {};
  } else if constexpr (requires { argument->struct_size = 0; }) {
    if (argument != nullptr) fill(argument, {});
  }
}

template <auto Member, typename Function = std::remove_reference_t<decltype(rt_host().*Member)>>
struct Checked;

template <auto Member, typename Result, typename... Arguments>
struct Checked<Member, Result (*)(Arguments...)> {
  static void install(rt_host& host, const char* function_name, bool takes_null) {
    unchecked = std::exchange(host.*Member, call);
    name = function_name;
    may_be_null = takes_null;
  }

  static Result call(Arguments... arguments) noexcept {
    struct Leave {
      const char* outer;
      ~Leave() { PluginCall::exchange_host_function(outer); }
    } const leave{PluginCall::exchange_host_function(name)};
    try {
      (check_argument(arguments, may_be_null), ...);
      if (can_be_left_out() && probes.before_host_call) probes.before_host_call(name);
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

  // The others cannot fail, or take over an argument even when they do.
  static constexpr bool can_be_left_out() {
    return std::is_same_v<Result, rt_error*> &&
           !std::is_same_v<Checked, Checked<&rt_host::error_create>> &&
           !std::is_same_v<Checked, Checked<&rt_host::work_wait>> &&
           !std::is_same_v<Checked, Checked<&rt_host::function_apply>>;
  }

  static inline Result (*unchecked)(Arguments...) = nullptr;
  static inline const char* name = nullptr;
  static inline bool may_be_null = false;
};

}  // namespace

// clang-format off
#define RUNTIME_TAKING_NULL(X) \
  X(error_destroy) X(tensor_release) X(tensor_parameter_index) X(archive_close) X(batch_close)
#define RUNTIME_OTHERS(X) \
  X(error_create) X(error_code) X(error_message) X(log) X(option_get) X(option_refuse) \
  X(random_words) X(tensor_retain) X(tensor_describe) X(tensor_create) X(tensor_to_main_memory) \
  X(tensor_memory) X(tensor_to_dlpack) X(cuda_stream) X(tensor_alias) X(tensor_set_allocated) \
  X(tensor_borrow_memory) X(tensor_create_in_main_memory) X(tensor_copy) X(operator_find) \
  X(operator_call) X(function_apply) X(archive_open) X(archive_entry) X(archive_read) \
  X(archive_write) X(blueprint_add_parameter) X(blueprint_add_source) X(blueprint_add_unit) \
  X(blueprint_add_field) X(blueprint_add_term) X(blueprint_add_property) X(blueprint_add_file) \
  X(blueprint_parameter) X(blueprint_unit) X(blueprint_field) X(blueprint_property) \
  X(sample_set) X(sample_set_name) X(sample_get) X(pass_describe) X(pass_parameter) \
  X(pass_segment_size) X(pass_field) X(pass_read) X(pass_write) X(pass_add_loss) X(stream_open) \
  X(stream_open_parts) X(stream_describe) X(stream_select) X(stream_filter) X(stream_join) \
  X(stream_whole) X(stream_take) X(stream_broadcast) X(stream_peer_rows) X(stream_gathered) \
  X(embedding) X(linear) X(attention) X(linear_cross_entropy) X(norm) X(add_gated) X(activation) \
  X(random) X(dropout) X(layout_claim) X(layout_describe) X(layout_split) X(layout_assign) \
  X(layout_unit) X(layout_group) X(layout_parameter) X(layout_place) X(layout_reset_gradient) \
  X(group_size) X(group_rank) X(group_allocate) X(all_reduce) X(all_gather) X(reduce_scatter) \
  X(send) X(receive) X(work_wait) X(step_describe) X(step_forward) X(step_backward) X(step_take) \
  X(step_put) X(step_finish) X(task_describe) X(task_load) X(task_data_size) X(batch_open) \
  X(batch_read) X(batch_run)
// clang-format on

void add_handle_checks(rt_host& host) {
#define RUNTIME_COUNT(name) 1,
  static_assert(
      std::array{RUNTIME_TAKING_NULL(RUNTIME_COUNT) RUNTIME_OTHERS(RUNTIME_COUNT)}.size() ==
          (sizeof(rt_host) - offsetof(rt_host, error_create)) / sizeof(void (*)()),
      "list each function of rt_host above");
#define RUNTIME_CHECK(name) Checked<&rt_host::name>::install(host, #name, takes_null);
  bool takes_null = true;
  RUNTIME_TAKING_NULL(RUNTIME_CHECK)
  takes_null = false;
  RUNTIME_OTHERS(RUNTIME_CHECK)
}

}  // namespace runtime
