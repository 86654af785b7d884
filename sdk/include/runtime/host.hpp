// Access to the host's functions and extensions. Errors become exceptions on the plugin's side.
#pragma once

#include <runtime/abi.h>

#include <sstream>
#include <stdexcept>
#include <string>
#include <utility>

namespace rt {

namespace detail {
inline const rt_host* host_table = nullptr;
}

inline const rt_host& host() {
  return *detail::host_table;
}

// Returns the host's extension of that name, or null if the host has none or an older, shorter one.
template <typename Extension>
const Extension* host_extension([[maybe_unused]] const char* name) {
#if RT_ABI_MINOR >= 1
  if (host().struct_size <= offsetof(rt_host, extension) || host().extension == nullptr)
    return nullptr;
  const auto* table = static_cast<const Extension*>(host().extension(name));
  if (table != nullptr && table->struct_size >= sizeof(Extension)) return table;
#endif
  return nullptr;
}

class Error : public std::runtime_error {
 public:
  Error(int32_t code, const std::string& message, int32_t system_code = 0)
      : std::runtime_error(message), code_(code), system_code_(system_code) {}
  int32_t code() const { return code_; }
  // Returns the errno behind an error of the host, or 0.
  int32_t system_code() const { return system_code_; }

 private:
  int32_t code_, system_code_;
};

// Joins anything that can be streamed.
template <typename... Parts>
std::string text(const Parts&... parts) {
  std::ostringstream out;
  (out << ... << parts);
  return out.str();
}

// Stops the run because of the user's config or data (exit status 2).
template <typename... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw Error(RT_BAD_INPUT, text(parts...));
}

// Stops the run for any other reason (exit status 1).
template <typename... Parts>
[[noreturn]] void fail(const Parts&... parts) {
  throw Error(RT_FAILED, text(parts...));
}

template <typename... Parts>
void log(const Parts&... parts) {
  host().log(RT_LOG_INFO, text(parts...).c_str());
}

template <typename... Parts>
void warn(const Parts&... parts) {
  host().log(RT_LOG_WARNING, text(parts...).c_str());
}

[[noreturn]] inline void raise(rt_error* error) {
  const int32_t code = host().error_code(error);
  const std::string message = host().error_message(error);
  int32_t system_code = 0;
#if RT_ABI_MINOR >= 1
  if (const auto* errors = host_extension<rt_errors_extension>(RT_ERRORS_EXTENSION))
    system_code = errors->system_code(error);
#endif
  host().error_destroy(error);
  throw Error(code, message, system_code);
}

inline void check(rt_error* error) {
  if (error != nullptr) raise(error);
}

// Runs a callback's body, and keeps any exception from crossing the boundary.
template <typename Body>
rt_error* guard(Body&& body) noexcept {
  try {
    std::forward<Body>(body)();
    return nullptr;
  } catch (const Error& error) {
    return host().error_create(error.code(), error.what());
  } catch (const std::exception& error) {
    return host().error_create(RT_FAILED, error.what());
  } catch (...) {
    return host().error_create(RT_FAILED, "an exception of unknown type");
  }
}

// A zeroed ABI struct with its size filled in.
template <typename Struct>
constexpr Struct sized() {
  Struct value{};
  value.struct_size = sizeof(Struct);
  return value;
}

}  // namespace rt
