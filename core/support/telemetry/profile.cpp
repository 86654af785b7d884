#include "telemetry/profile.h"

#include <ATen/record_function.h>
#include <spdlog/spdlog.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include "base/error.h"
#include "device/device.h"
#include "device/event.h"
#include "device/span.h"

namespace runtime {
namespace {

namespace profiler = torch::autograd::profiler;
using torch::profiler::impl::ActivityType;
using torch::profiler::impl::ProfilerConfig;
using torch::profiler::impl::ProfilerState;

}  // namespace

Profile::Profile(int64_t first_step, int64_t steps, bool uses_nvtx, fs::path file)
    : first_(first_step),
      last_(first_step - 1 + steps),
      uses_nvtx_(uses_nvtx),
      file_(std::move(file)) {}

void Profile::before_step(int64_t step) {
  if (is_recording_ || step < first_ || step > last_) return;
  const ProfilerConfig config(uses_nvtx_ ? ProfilerState::NVTX : ProfilerState::KINETO,
                              /*report_input_shapes=*/true);
  std::set activities{ActivityType::CPU};
  if (device().place.is_cuda()) activities.insert(ActivityType::CUDA);
  profiler::prepareProfiler(config, activities);
  profiler::enableProfiler(config, activities);
  is_recording_ = has_begun_ = true;
  set_spans_enabled(true);
}

void Profile::after_step(int64_t step, bool is_last) {
  if (is_last && !has_begun_)
    spdlog::warn("there is no profile, since none of the steps {} to {} ran in this launch", first_,
                 last_);
  if (!is_recording_ || (step < last_ && !is_last)) return;
  is_recording_ = false;
  set_spans_enabled(false);
  DeviceEvent().wait();  // for the last kernels
  const std::unique_ptr<profiler::ProfilerResult> result = profiler::disableProfiler();
  if (uses_nvtx_) return;
  fs::remove(file_);
  result->save(file_.string());
  if (!fs::exists(file_)) fail("{}: the profiler could not write it", file_.string());
  spdlog::info("the profile up to step {} is in {}", step, file_.string());
}

}  // namespace runtime
