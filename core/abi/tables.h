// Each source file of this folder fills its part of the host's table.
#pragma once

#include "abi/boundary.h"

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
// Once the table is full.
void add_handle_checks(rt_host& host);

}  // namespace runtime
