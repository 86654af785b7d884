// Wraps every function of rt_host in the checks of checked.h.
#include <array>

#include "bindings/checked.h"
#include "bindings/tables.h"

namespace runtime {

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
  X(batch_read) X(batch_run) X(extension)
// clang-format on

void add_handle_checks(rt_host& host) {
#define RUNTIME_COUNT(name) 1,
  static_assert(
      std::array{RUNTIME_TAKING_NULL(RUNTIME_COUNT) RUNTIME_OTHERS(RUNTIME_COUNT)}.size() ==
          (sizeof(rt_host) - offsetof(rt_host, error_create)) / sizeof(void (*)()),
      "list each function of rt_host above");
#define RUNTIME_CHECK(name) add_checks<&rt_host::name>(host, #name, takes_null);
  bool takes_null = true;
  RUNTIME_TAKING_NULL(RUNTIME_CHECK)
  takes_null = false;
  RUNTIME_OTHERS(RUNTIME_CHECK)
#undef RUNTIME_CHECK
}

}  // namespace runtime
