// Implements the extensions through which datasets read URLs, and report their progress.
#include <mutex>

#include "base/checksum.h"
#include "base/cores.h"
#include "base/long_work.h"
#include "base/url.h"
#include "bindings/tables.h"
#include "plugin/call.h"
#include "remote/objects.h"
#include "telemetry/log.h"
#include "telemetry/progress.h"

namespace runtime {
namespace {

std::string required_url(const char* text) {
  std::string url = required_text(text, "a URL");
  if (!is_url(url)) fail("got {}, expected a URL that starts with s3:// or hf://", url);
  return url;
}

void report_progress(const std::string& activity, int64_t done, int64_t total) {
  // Work that ends sooner is not worth a progress bar.
  constexpr auto kQuietTime = std::chrono::seconds(1);
  static std::mutex mutex;
  static std::string current;
  static int64_t reached = 0;
  static std::chrono::steady_clock::time_point began;
  static std::optional<ByteProgress> progress;
  const std::scoped_lock lock(mutex);
  if (activity != current || done < reached) {
    current = activity;
    reached = -1;
    began = std::chrono::steady_clock::now();
    progress.reset();
  }
  if (std::exchange(reached, done) == done) return;
  if (!progress && std::chrono::steady_clock::now() < began + kQuietTime) return;
  const std::string state =
      fmt::format("{} ({}% done)", activity, 100 * done / std::max<int64_t>(total, 1));
  if (!progress) {
    log_on_each_node(state);
    progress.emplace(activity + ":", total);
  }
  progress->show(done);
  note_long_work(state);
}

}  // namespace

rt_remote_extension remote_extension() {
  rt_remote_extension table{sizeof(table)};
  table.describe = [](const char* url, rt_object_info* out) {
    return guard([&] {
      const auto [object, is_folder] = remote::status_of(required_url(url));
      rt_object_info info{.kind = is_folder ? RT_OBJECT_FOLDER : RT_OBJECT_MISSING};
      if (object)
        info = {0, object->size, std::stoull(checksum(object->version), nullptr, 16),
                RT_OBJECT_FILE};
      fill(out, info);
    });
  };
  table.list = [](const char* url, rt_error* (*visit)(void*, const char*), void* context) {
    return guard([&] {
      const auto entries = remote::entries_in(required_url(url));
      for (const auto& [name, object] : *entries)
        PluginCall::call_back([&] { return visit(context, name.c_str()); });
    });
  };
  table.read = [](const char* url, int64_t offset, int64_t count, void* out) {
    return guard([&] {
      remote::read_cached(required_url(url), offset, span_of(static_cast<char*>(out), count));
    });
  };
  return table;
}

rt_progress_extension progress_extension() {
  rt_progress_extension table{sizeof(table)};
  table.report = [](const char* activity, int64_t done, int64_t total) {
    report_progress(required_text(activity, "an activity"), std::min(done, total), total);
  };
  table.use_all_cores = []() -> int32_t { return unbind_this_thread(); };
  return table;
}

}  // namespace runtime
