// What a model may ask for while it samples or prepares data.
#include "task/task.h"

#include "abi/tables.h"

namespace runtime {

void add_task_functions(rt_host& host) {
  host.task_describe = [](const rt_task* handle, rt_task_info* out) {
    const Task& task = *static_cast<const Task*>(handle);
    fill(out, {.folder = task.folder().c_str(), .key = task.key().value()});
  };
  host.task_load = [](rt_task* task, const int32_t* units, int32_t count) {
    return guard([&] { static_cast<Task*>(task)->load(span_of(units, count)); });
  };
  host.batch_open = [](rt_task* task, int64_t first, int64_t count, uint32_t flags,
                       rt_batch** out) {
    return guard([&] { *out = new TaskBatch(*static_cast<Task*>(task), first, count, flags); });
  };
  host.batch_run = [](rt_batch* batch, int32_t unit, rt_error* (*body)(void*, rt_pass*),
                      void* context) {
    return guard([&] {
      static_cast<TaskBatch*>(batch)->run(unit, [&](Pass& pass) {
        const std::unique_ptr<rt_error> error(body(context, &pass));
        if (error) throw Error(error->code, error->message);
      });
    });
  };
  host.batch_close = [](rt_batch* batch) { delete static_cast<TaskBatch*>(batch); };
}

}  // namespace runtime
