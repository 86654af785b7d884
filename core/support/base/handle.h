// The host tracks every live handle, so a stale, mistyped or invented handle causes an error
// instead of a crash or a wrong result.
#pragma once

#include <runtime/abi.h>

#include <array>
#include <cstdint>

namespace runtime {

// The kinds that a plugin can own come first.
enum class HandleKind : uint8_t {
  kTensor,
  kError,
  kWork,
  kArchive,
  kBatch,
  kOperator,
  kOptions,
  kBlueprint,
  kSample,
  kPass,
  kStream,
  kLayout,
  kGroup,
  kStep,
  kTask
};
inline constexpr std::array kOwnedKinds{HandleKind::kTensor, HandleKind::kError, HandleKind::kWork,
                                        HandleKind::kArchive, HandleKind::kBatch};

// Returns the type's name in abi.h.
const char* to_string(HandleKind kind);

void add_handle(HandleKind kind, const void* address);
void remove_handle(HandleKind kind, const void* address);
// Throws unless `address` is a live handle of that kind.
void check_handle(HandleKind kind, const void* address);
int64_t live_handles(HandleKind kind);

// Returns the name of the rt_host function that this thread is in, or null. Errors quote it.
const char* running_host_function();
const char* exchange_host_function(const char* name);

// The base of each type that plugins see as opaque.
template <HandleKind Kind>
struct Handle {
  Handle() { add_handle(Kind, this); }
  Handle(const Handle& /*other*/) : Handle() {}
  Handle& operator=(const Handle&) = default;
  ~Handle() { remove_handle(Kind, this); }
};

template <HandleKind Kind>
void check_handle(const Handle<Kind>* handle) {
  check_handle(Kind, handle);
}

}  // namespace runtime

struct rt_archive : runtime::Handle<runtime::HandleKind::kArchive> {};
struct rt_batch : runtime::Handle<runtime::HandleKind::kBatch> {};
struct rt_options : runtime::Handle<runtime::HandleKind::kOptions> {};
struct rt_blueprint : runtime::Handle<runtime::HandleKind::kBlueprint> {};
struct rt_sample : runtime::Handle<runtime::HandleKind::kSample> {};
struct rt_pass : runtime::Handle<runtime::HandleKind::kPass> {};
struct rt_stream : runtime::Handle<runtime::HandleKind::kStream> {};
struct rt_layout : runtime::Handle<runtime::HandleKind::kLayout> {};
struct rt_group : runtime::Handle<runtime::HandleKind::kGroup> {};
struct rt_step : runtime::Handle<runtime::HandleKind::kStep> {};
struct rt_task : runtime::Handle<runtime::HandleKind::kTask> {};
