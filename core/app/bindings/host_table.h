#pragma once

#include <runtime/abi.h>

namespace runtime {

// Returns the table of functions that plugins get.
const rt_host& host_table();

}  // namespace runtime
