#include "plugin/call.h"

#include <spdlog/spdlog.h>

#include <atomic>
#include <memory>

#include "plugin/boundary.h"
#include "plugin/crash.h"

namespace runtime {
namespace {

thread_local PluginCall* innermost = nullptr;

// Holds the first error on a thread that a plugin started. The next plugin call fails with it.
std::atomic<Error*> error_on_own_thread = nullptr;

}  // namespace

PluginCall::PluginCall(const CallSite& site)
    : site_(site),
      outer_(std::exchange(innermost, this)),
      outer_host_function_(exchange_host_function(nullptr)) {
  report_crashes_on_this_thread();
  note_running_plugin(current());
}

PluginCall::~PluginCall() {
  innermost = outer_;
  exchange_host_function(outer_host_function_);
  note_running_plugin(current());
}

std::optional<CallSite> PluginCall::current() {
  if (innermost == nullptr) return std::nullopt;
  CallSite site = innermost->site_;
  for (const PluginCall* call = innermost; call != nullptr && site.subject == nullptr;
       call = call->outer_)
    site.subject = call->site_.subject;
  return site;
}

void PluginCall::fail_later(const Error& error) {
  if (innermost == nullptr) {
    auto kept = std::make_unique<Error>(error);
    if (Error* none = nullptr; error_on_own_thread.compare_exchange_strong(none, kept.get()))
      std::ignore = kept.release();
  } else if (!innermost->deferred_) {
    innermost->deferred_ = error;
  }
}

void PluginCall::call_back(const std::function<rt_error*()>& body) {
  const std::optional<CallSite> site = current();
  if (!site) fail("this function can only be called on the training thread");
  rt_error* error = nullptr;
  run(*site, [&]() -> rt_error* {
    error = body();
    return nullptr;
  });
  pass_on(error);
}

void PluginCall::pass_on(rt_error* error) {
  if (error == nullptr) return;
  check_handle(error);
  const std::unique_ptr<rt_error> owned(error);
  throw Error(owned->code == RT_BAD_INPUT ? RT_BAD_INPUT : RT_FAILED, owned->message,
              owned->system_code);
}

void PluginCall::destroy(const CallSite& site, void (*function)(void*), void* self) noexcept {
  if (function == nullptr) return;
  try {
    run(site, [&]() -> rt_error* {
      function(self);
      return nullptr;
    });
  } catch (const Error& error) {
    spdlog::warn("{}", error.what());
  }
}

void PluginCall::fail_with(const std::string& message) const {
  fail("plugin {}, in {}{}{}: {}", site_.plugin, site_.function,
       site_.subject != nullptr ? " of " : "", site_.subject != nullptr ? site_.subject : "",
       message);
}

void PluginCall::fail_on_escaped_exception() const {
  fail_with(fmt::format("it let an exception escape: {}", current_error().what()));
}

void PluginCall::finish(rt_error* error) const {
  try {
    if (error != nullptr) check_handle(error);
  } catch (const Error& bad) {
    fail_with(bad.what());
  }
  const std::unique_ptr<rt_error> owned(error);
  // The deferred error came first, and may have caused the returned one.
  if (deferred_) fail_with(deferred_->what());
  if (const std::unique_ptr<Error> stray{error_on_own_thread.exchange(nullptr)})
    fail_with(fmt::format("on a plugin's own thread: {}", stray->what()));
  if (!owned) return;
  if (owned->code == RT_BAD_INPUT) refuse("{}", owned->message);
  if (owned->code == RT_DAMAGED_SAMPLE) refuse_damaged("{}", owned->message);
  fail_with(owned->message);
}

}  // namespace runtime
