#include "device/dtype.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace runtime {
namespace {

struct Names {
  c10::ScalarType type;
  rt_dtype abi;
  std::string_view safetensors, config;
};

constexpr std::array<Names, 13> kTypes{{{c10::kFloat, RT_FLOAT32, "F32", "fp32"},
                                        {c10::kBFloat16, RT_BFLOAT16, "BF16", "bf16"},
                                        {c10::kHalf, RT_FLOAT16, "F16", "fp16"},
                                        {c10::kDouble, RT_FLOAT64, "F64", "fp64"},
                                        {c10::kLong, RT_INT64, "I64", "int64"},
                                        {c10::kInt, RT_INT32, "I32", "int32"},
                                        {c10::kShort, RT_INT16, "I16", "int16"},
                                        {c10::kChar, RT_INT8, "I8", "int8"},
                                        {c10::kByte, RT_UINT8, "U8", "uint8"},
                                        {c10::kUInt16, RT_UINT16, "U16", "uint16"},
                                        {c10::kUInt32, RT_UINT32, "U32", "uint32"},
                                        {c10::kUInt64, RT_UINT64, "U64", "uint64"},
                                        {c10::kBool, RT_BOOL, "BOOL", "bool"}}};

template <typename T>
const Names* find(T Names::* column, T value) {
  const auto* found = std::ranges::find(kTypes, value, column);
  return found != kTypes.end() ? found : nullptr;
}

template <typename T>
const Names& known(T Names::* column, T value) {
  const Names* names = find(column, value);
  if (names == nullptr) fail("got an element type that the runtime does not handle");
  return *names;
}

}  // namespace

c10::ScalarType from_abi(rt_dtype dtype) {
  return known(&Names::abi, dtype).type;
}

rt_dtype to_abi(c10::ScalarType type) {
  const Names* names = find(&Names::type, type);
  return names != nullptr ? names->abi : 0;
}

std::optional<c10::ScalarType> from_safetensors(std::string_view name) {
  const Names* names = find(&Names::safetensors, name);
  return names != nullptr ? std::optional(names->type) : std::nullopt;
}

const char* to_safetensors(c10::ScalarType type) {
  return known(&Names::type, type).safetensors.data();
}

c10::ScalarType from_config(std::string_view name) {
  return known(&Names::config, name).type;
}

const char* to_config(c10::ScalarType type) {
  return known(&Names::type, type).config.data();
}

}  // namespace runtime
