#include "report/profile.h"

#include <ATen/record_function.h>
#include <spdlog/spdlog.h>
#include <torch/csrc/autograd/profiler_kineto.h>

#include "config/section.h"
#include "device/device.h"
#include "device/moment.h"

namespace runtime {
namespace {

namespace profiler = torch::autograd::profiler;
using torch::profiler::impl::ActivityType;
using torch::profiler::impl::ProfilerConfig;
using torch::profiler::impl::ProfilerState;

bool is_recording = false;

}  // namespace

Profile::Profile(const Section& settings, const fs::path& run_folder, int rank, int ranks)
    : uses_nvtx_(settings.get<std::string>("output") == "nvtx"),
      file_(run_folder / "logs" / fmt::format("trace-{}.json", rank)) {
  if (!settings.has("first_step")) return;
  if (uses_nvtx_ && !device().place.is_cuda())
    settings.refuse("output", "nvtx needs a GPU; use \"chrome\"");
  const std::vector<int64_t> chosen = settings.list<int64_t>("ranks");
  for (const int64_t other : chosen) {
    if (other >= ranks) settings.refuse("ranks", "got {}, expected 0 to {}", other, ranks - 1);
  }
  if (std::ranges::count(chosen, rank) == 0) return;
  first_ = settings.get<int64_t>("first_step");
  last_ = first_ - 1 + settings.get<int64_t>("steps");
}

void Profile::before_step(int64_t step) {
  if (is_recording || step < first_ || step > last_) return;
  const ProfilerConfig config(uses_nvtx_ ? ProfilerState::NVTX : ProfilerState::KINETO,
                              /*report_input_shapes=*/true);
  std::set activities{ActivityType::CPU};
  if (device().place.is_cuda()) activities.insert(ActivityType::CUDA);
  profiler::prepareProfiler(config, activities);
  profiler::enableProfiler(config, activities);
  is_recording = has_begun_ = true;
}

void Profile::after_step(int64_t step, bool is_last) {
  if (is_last && first_ > 0 && !has_begun_)
    spdlog::warn("there is no profile, since none of the steps {} to {} ran here", first_, last_);
  if (!is_recording || (step < last_ && !is_last)) return;
  is_recording = false;
  Moment().wait();  // for the last kernels
  const std::unique_ptr<profiler::ProfilerResult> result = profiler::disableProfiler();
  if (uses_nvtx_) return;
  fs::remove(file_);
  result->save(file_.string());
  if (!fs::exists(file_)) fail("{}: the profiler could not write it", file_.string());
  spdlog::info("the profile up to step {} is in {}", step, file_.string());
}

Span::Span(std::string_view first, std::string_view second, std::string_view third) {
  if (!is_recording) return;
  std::string name(first);
  for (const std::string_view word : {second, third}) {
    if (!word.empty()) name += fmt::format(" {}", word);
  }
  // The profiler writes names into its JSON as they are.
  std::ranges::replace_if(
      name, [](char c) { return c == '"' || c == '\\' || (c >= 0 && c < ' '); }, '_');
  record_ = std::make_unique<at::RecordFunction>(at::RecordScope::USER_SCOPE);
  if (record_->isActive()) record_->before(name);
}

Span::~Span() = default;

}  // namespace runtime
