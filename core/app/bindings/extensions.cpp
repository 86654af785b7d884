// An extension is a table of functions that plugins look up by name. A new feature adds one here,
// and leaves rt_host unchanged.
#include <map>
#include <string_view>

#include "bindings/checked.h"
#include "bindings/tables.h"

namespace runtime {
namespace {

// NOLINTNEXTLINE(bugprone-macro-parentheses): the name is that of a member.
#define RUNTIME_CHECK(name) add_checks<&decltype(table)::name>(table, #name)

const void* errors() {
  static rt_errors_extension table{sizeof(table),
                                   [](const rt_error* error) { return error->system_code; }};
  RUNTIME_CHECK(system_code);
  return &table;
}

const void* losses() {
  static rt_losses_extension table = losses_extension();
  RUNTIME_CHECK(add_cross_entropy);
  return &table;
}

const void* transfers() {
  static rt_transfers_extension table = transfers_extension();
  RUNTIME_CHECK(all_to_all);
  RUNTIME_CHECK(message_group);
  RUNTIME_CHECK(send_message);
  RUNTIME_CHECK(receive_message);
  RUNTIME_CHECK(wait_for_message);
  RUNTIME_CHECK(all_to_all_rows);
  return &table;
}

const void* deferral() {
  static rt_deferral_extension table = deferral_extension();
  RUNTIME_CHECK(step_backward_inputs);
  RUNTIME_CHECK(step_backward_weights);
  RUNTIME_CHECK(pass_defer);
  RUNTIME_CHECK(run_deferred);
  return &table;
}

const void* matmuls() {
  static rt_matmuls_extension table = matmuls_extension();
  RUNTIME_CHECK(describe);
  RUNTIME_CHECK(replace);
  RUNTIME_CHECK(forward);
  RUNTIME_CHECK(input_gradient);
  RUNTIME_CHECK(parameter_gradients);
  return &table;
}

const void* attachments() {
  static rt_attachments_extension table = attachments_extension();
  RUNTIME_CHECK(find);
  RUNTIME_CHECK(attach);
  return &table;
}

const void* derived() {
  static rt_derived_extension table = derived_extension();
  RUNTIME_CHECK(file);
  RUNTIME_CHECK(data_property);
  return &table;
}

const void* experts() {
  static rt_experts_extension table = experts_extension();
  RUNTIME_CHECK(experts);
  RUNTIME_CHECK(grouped_linear);
  RUNTIME_CHECK(keep);
  RUNTIME_CHECK(parameter_group);
  RUNTIME_CHECK(read_counts);
  RUNTIME_CHECK(dispatch);
  RUNTIME_CHECK(combine);
  return &table;
}

const void* sums() {
  static rt_sums_extension table = sums_extension();
  RUNTIME_CHECK(add_sum);
  RUNTIME_CHECK(add_metric);
  RUNTIME_CHECK(add_state);
  RUNTIME_CHECK(add_to_sum);
  RUNTIME_CHECK(add_row_metric);
  RUNTIME_CHECK(add_rows);
  return &table;
}

const void* remote_objects() {
  static rt_remote_extension table = remote_extension();
  RUNTIME_CHECK(describe);
  RUNTIME_CHECK(list);
  RUNTIME_CHECK(read);
  return &table;
}

const void* progress() {
  static rt_progress_extension table = progress_extension();
  RUNTIME_CHECK(report);
  RUNTIME_CHECK(use_all_cores);
  return &table;
}

#undef RUNTIME_CHECK

}  // namespace

void add_extension_lookup(rt_host& host) {
  host.extension = [](const char* name) -> const void* {
    static const std::map<std::string_view, const void*> extensions{
        {RT_ERRORS_EXTENSION, errors()},       {RT_LOSSES_EXTENSION, losses()},
        {RT_TRANSFERS_EXTENSION, transfers()}, {RT_DEFERRAL_EXTENSION, deferral()},
        {RT_MATMULS_EXTENSION, matmuls()},     {RT_ATTACHMENTS_EXTENSION, attachments()},
        {RT_DERIVED_EXTENSION, derived()},     {RT_EXPERTS_EXTENSION, experts()},
        {RT_SUMS_EXTENSION, sums()},           {RT_REMOTE_EXTENSION, remote_objects()},
        {RT_PROGRESS_EXTENSION, progress()}};
    const auto found = extensions.find(required_text(name, "an extension's name"));
    return found != extensions.end() ? found->second : nullptr;
  };
}

}  // namespace runtime
