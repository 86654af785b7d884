// Each source file of this folder fills its part of the host's table.
#pragma once

#include "plugin/boundary.h"
#include "plugin/tensor_handle.h"

namespace runtime {

void add_tensor_functions(rt_host& host);
void add_operator_functions(rt_host& host);
void add_function_apply(rt_host& host);
void add_data_functions(rt_host& host);
void add_pass_functions(rt_host& host);
void add_layer_functions(rt_host& host);
void add_layout_functions(rt_host& host);
void add_step_functions(rt_host& host);
void add_task_functions(rt_host& host);
void add_extension_lookup(rt_host& host);
// Call this one last, once the table is full.
void add_handle_checks(rt_host& host);

// The functions of these tables do not check their handles yet.
rt_losses_extension losses_extension();
rt_transfers_extension transfers_extension();
rt_deferral_extension deferral_extension();
rt_matmuls_extension matmuls_extension();
rt_attachments_extension attachments_extension();
rt_derived_extension derived_extension();
rt_experts_extension experts_extension();
rt_sums_extension sums_extension();
rt_remote_extension remote_extension();
rt_progress_extension progress_extension();

// Works like `optional`, but rejects a parameter that only the layers may take.
at::Tensor for_any_operator(const rt_tensor* handle);

}  // namespace runtime
