// Helpers for passing errors, structs and arrays across the plugin ABI.
#pragma once

#include <runtime/abi.h>

#include <algorithm>
#include <cstring>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "base/error.h"
#include "base/handle.h"
#include "device/work.h"

namespace runtime {
struct Message;
}

struct rt_operator : runtime::Handle<runtime::HandleKind::kOperator> {};

struct rt_work : runtime::Handle<runtime::HandleKind::kWork> {
  explicit rt_work(runtime::Work work) : work(std::move(work)) {}

  runtime::Work work;
  std::shared_ptr<runtime::Message> message;  // for a work from receive_message
};

struct rt_error : runtime::Handle<runtime::HandleKind::kError> {
  rt_error(int32_t code, std::string message, int32_t system_code = 0)
      : code(code), message(std::move(message)), system_code(system_code) {}

  int32_t code;
  std::string message;
  int32_t system_code;
};

namespace runtime {

inline rt_error* current_error_for_plugin() {
  const Error error = current_error();
  return new rt_error(error.exit_status(), error.what(), error.system_code());
}

// Runs the body of a host function, and keeps any exception from reaching the plugin.
template <typename Body>
rt_error* guard(Body&& body) noexcept {
  try {
    std::forward<Body>(body)();
    return nullptr;
  } catch (...) {
    return current_error_for_plugin();
  }
}

// Copies a plugin's struct into the current version of it. Fields that the plugin lacks are zero.
template <typename Struct>
Struct widen(const Struct* given) {
  if (given == nullptr) fail("got a null pointer, expected a struct");
  Struct full{};
  std::memcpy(&full, given, std::min(given->struct_size, sizeof(Struct)));
  full.struct_size = sizeof(Struct);
  return full;
}

// Writes only the fields that the plugin's version of the struct has.
template <typename Struct>
void fill(Struct* out, Struct value) {
  value.struct_size = out->struct_size;
  std::memcpy(out, &value, std::min(out->struct_size, sizeof(Struct)));
}

template <typename T>
std::span<T> span_of(T* items, int64_t count) {
  if (count < 0 || (count > 0 && items == nullptr)) fail("got a null array of {} items", count);
  return {items, static_cast<size_t>(count)};
}

inline std::string required_text(const char* text, const char* what) {
  if (text == nullptr) fail("got a null pointer, expected {}", what);
  return text;
}

}  // namespace runtime
