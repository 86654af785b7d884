// Implements the ABI's functions that a model calls while it samples or prepares data.
#include "tasks/task.h"

#include "base/constants.h"
#include "bindings/tables.h"
#include "plugin/call.h"

namespace runtime {

void add_task_functions(rt_host& host) {
  host.task_describe = [](const rt_task* handle, rt_task_info* out) {
    const Task& task = *static_cast<const Task*>(handle);
    fill(out, {.folder = task.folder().c_str(), .key = task.key().value()});
  };
  host.task_load = [](rt_task* task, const int32_t* units, int32_t count) {
    return guard([&] { static_cast<Task*>(task)->load(span_of(units, count)); });
  };
  host.task_data_size = [](rt_task* task, int64_t* out) {
    return guard([&] { *out = static_cast<Task*>(task)->data().size(); });
  };
  host.batch_open = [](rt_task* handle, int64_t first, int64_t count, uint32_t flags,
                       rt_error* (*fill)(void*, int64_t, rt_sample*), void* context,
                       rt_batch** out) {
    return guard([&] {
      check_flags(flags, RT_BATCH_CACHES_KEYS, "batch_open");
      Task& task = *static_cast<Task*>(handle);
      const auto call = [&](int64_t position, Sample& sample) {
        if (fill != nullptr) PluginCall::pass_on(fill(context, position, &sample));
      };
      *out = new TaskBatch(task, task.make(first, count, call), flags);
    });
  };
  host.batch_read = [](rt_task* handle, int64_t first, int64_t count, rt_batch** out) {
    return guard([&] {
      Task& task = *static_cast<Task*>(handle);
      *out = new TaskBatch(task, task.read(first, count), 0);
    });
  };
  host.batch_run = [](rt_batch* batch, int32_t unit, rt_error* (*body)(void*, rt_pass*),
                      void* context) {
    return guard([&] {
      std::function<void(Pass&)> call;
      if (body != nullptr) call = [&](Pass& pass) { PluginCall::pass_on(body(context, &pass)); };
      static_cast<TaskBatch*>(batch)->run(unit, call);
    });
  };
  host.batch_close = [](rt_batch* batch) { delete static_cast<TaskBatch*>(batch); };
}

}  // namespace runtime
