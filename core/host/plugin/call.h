// A PluginCall wraps a call from the host into a plugin, and attributes any failure to that plugin.
#pragma once

#include <runtime/abi.h>

#include <functional>
#include <optional>
#include <string>

#include "base/error.h"

namespace runtime {

// All three strings outlive the call. `subject`, such as a unit's name, may be null.
struct CallSite {
  const char* plugin;
  const char* function;
  const char* subject = nullptr;
};

class PluginCall {
 public:
  // Runs `body`, which calls the plugin and returns its error or null. Throws that error.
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
  // Runs a callback that the current plugin has passed to a host function, and passes its error on.
  static void call_back(const std::function<rt_error*()>& body);
  // Throws a callback's error unchanged, since the end of the plugin's own call names the plugin.
  static void pass_on(rt_error* error);
  // Calls a plugin's destructor. A failure is only a warning.
  static void destroy(const CallSite& site, void (*function)(void*), void* self) noexcept;

  // Returns this thread's innermost call, with the nearest subject. It is async-signal-safe.
  static std::optional<CallSite> current();
  // Fails the current call when it ends. Host functions that cannot return an error use this.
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
