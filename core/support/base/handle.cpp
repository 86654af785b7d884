#include "base/handle.h"

#include <boost/unordered/unordered_flat_set.hpp>

#include <mutex>

#include <utility>

#include "base/error.h"

namespace runtime {
namespace {

constexpr std::array kNames{"rt_tensor",   "rt_error",   "rt_work",      "rt_archive", "rt_batch",
                            "rt_operator", "rt_options", "rt_blueprint", "rt_sample",  "rt_pass",
                            "rt_stream",   "rt_layout",  "rt_group",     "rt_step",    "rt_task"};

thread_local const char* host_function = nullptr;

struct Live {
  std::mutex mutex;
  boost::unordered_flat_set<const void*> addresses;
};

Live& live(HandleKind kind) {
  static auto& all = *new std::array<Live, kNames.size()>;  // outlives static destructors
  return all[static_cast<size_t>(kind)];
}

}  // namespace

const char* to_string(HandleKind kind) {
  return kNames[static_cast<size_t>(kind)];
}

void add_handle(HandleKind kind, const void* address) {
  const std::scoped_lock lock(live(kind).mutex);
  live(kind).addresses.insert(address);
}

void remove_handle(HandleKind kind, const void* address) {
  const std::scoped_lock lock(live(kind).mutex);
  live(kind).addresses.erase(address);
}

void check_handle(HandleKind kind, const void* address) {
  const std::scoped_lock lock(live(kind).mutex);
  if (live(kind).addresses.contains(address)) return;
  const char* function = running_host_function();
  fail("{} a bad handle: expected a live {}, but it is {}",
       function != nullptr ? fmt::format("{} got", function) : "it gave", to_string(kind),
       address == nullptr ? "null" : "no longer alive, of another kind, or not from the host");
}

int64_t live_handles(HandleKind kind) {
  const std::scoped_lock lock(live(kind).mutex);
  return std::ssize(live(kind).addresses);
}

const char* running_host_function() {
  return host_function;
}

const char* exchange_host_function(const char* name) {
  return std::exchange(host_function, name);
}

}  // namespace runtime
