// Converts between the names of dtypes in LibTorch, the ABI, safetensors and the config.
#pragma once

#include <c10/core/ScalarType.h>
#include <runtime/abi.h>

#include <optional>
#include <string_view>

namespace runtime {

c10::ScalarType from_abi(rt_dtype dtype);
rt_dtype to_abi(c10::ScalarType type);  // 0 if the ABI has no name for it

std::optional<c10::ScalarType> from_safetensors(std::string_view name);
const char* to_safetensors(c10::ScalarType type);

c10::ScalarType from_config(std::string_view name);  // "bf16"
const char* to_config(c10::ScalarType type);

}  // namespace runtime
