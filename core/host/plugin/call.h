// A call from the host into a plugin. Whatever goes wrong in it is put down to that plugin.
#pragma once

#include <runtime/abi.h>

#include <optional>
#include <string>

#include "base/error.h"

namespace runtime {

// All three outlive the call. `subject`, such as a unit's name, may be null.
struct CallSite {
  const char* plugin;
  const char* function;
  const char* subject = nullptr;
};

class PluginCall {
 public:
  // Runs `body`, which calls the plugin and gives its error or null, and throws any error.
  template <typename Body>
  static void run(const CallSite& site, const Body& body) {
    PluginCall call(site);
    rt_error* error = nullptr;
    try {
      error = body();
    } catch (...) {
      call.fail_on_escaped_exception();
    }
    call.finish(error);
  }
  // For destructors: it only warns.
  static void destroy(const CallSite& site, void (*function)(void*), void* self) noexcept;

  // The innermost call on this thread, with the nearest subject. Safe in a signal handler.
  static std::optional<CallSite> current();
  // For a host function that cannot return an error: the call fails with it when it ends.
  static void fail_later(const Error& error);

 private:
  explicit PluginCall(const CallSite& site);
  ~PluginCall();

  [[noreturn]] void fail_with(const std::string& message) const;
  [[noreturn]] void fail_on_escaped_exception() const;
  void finish(rt_error* error) const;

  CallSite site_;
  PluginCall* outer_;
  const char* outer_host_function_;
  std::optional<Error> deferred_;
};

}  // namespace runtime
