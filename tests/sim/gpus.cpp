// Stands in for core/support/device/cuda.cpp. The linker takes no_cuda.cpp only for a function that
// the simulator lacks, and then reports all the others as defined twice.
#include "gpus.h"

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/Context.h>
#include <ATen/detail/CUDAHooksInterface.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <torch/csrc/profiler/stubs/base.h>

#include "base/error.h"
#include "device/cuda.h"
#include "memory.h"
#include "operators.h"
#include "page_faults.h"
#include "pinned.h"
#include "rules.h"
#include "streams.h"

namespace runtime::sim {
namespace {

constexpr int kRuntimeVersion = 13000;

int chosen_gpu = 0;

Gpus read_gpus() {
  const char* text = std::getenv("RUNTIME_SIM_GPUS");
  if (text == nullptr) return {};
  int count = -1, major = 9, minor = 0, end = 0;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): `end` shows what was read.
  std::sscanf(text, "%2d%n:%2d.%1d%n", &count, &end, &major, &minor, &end);
  if (count < 0 || text[end] != '\0') {
    refuse("RUNTIME_SIM_GPUS: got \"{}\", expected COUNT or COUNT:CAPABILITY, such as 2:8.9", text);
  }
  return {count, 10 * major + minor};
}

std::string gpu_name() {
  return fmt::format("Simulated GPU (sm_{})", gpus().capability);
}

struct Hooks final : at::CUDAHooksInterface {
  explicit Hooks(at::CUDAHooksArgs /*none*/) {}

  void init() const override {
    c10::SetAllocator(c10::kCUDA, &device_allocator());
    register_operators();
    catch_page_faults();
  }
  bool hasCUDA() const override { return gpus().count > 0; }
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return hasCUDA(); }
  bool hasPrimaryContext(c10::DeviceIndex index) const override { return index == own_gpu(); }
  c10::DeviceIndex deviceCount() const override {
    return static_cast<c10::DeviceIndex>(gpus().count);
  }
  const at::Generator& getDefaultGenerator(c10::DeviceIndex /*index*/) const override {
    return gpu_generator();
  }
  bool isPinnedPtr(const void* address) const override { return is_pinned(address); }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator(); }
};

const at::RegistererCUDAHooksRegistry kHooks(
    "CUDAHooks", at::CUDAHooksRegistry(), at::RegistererCUDAHooksRegistry::DefaultCreator<Hooks>);

// As on a real GPU that no profiler is attached to, NVTX ranges go nowhere.
struct Nvtx final : torch::profiler::impl::ProfilerStubs {
  using Event = torch::profiler::impl::ProfilerVoidEventStub;

  bool enabled() const override { return true; }
  void mark(const char* /*name*/) const override {}
  void rangePush(const char* /*name*/) const override {}
  void rangePop() const override {}
  void onEachDevice(std::function<void(int)> visit) const override { visit(own_gpu()); }
  void record(c10::DeviceIndex* /*gpu*/, Event* /*event*/, int64_t* /*time*/) const override {
    untimed();
  }
  float elapsed(const Event* /*from*/, const Event* /*to*/) const override { untimed(); }
  void synchronize() const override { untimed(); }

  [[noreturn]] static void untimed() { fail("the profiler cannot time a simulated GPU"); }
};

}  // namespace

const Gpus& gpus() {
  static const Gpus read = read_gpus();
  return read;
}

bool is_broken(std::string_view part) {
  static const char* const broken = std::getenv("RUNTIME_SIM_BROKEN");
  return broken != nullptr && part == broken;
}

const at::Generator& gpu_generator() {
  static const at::Generator generator = at::detail::createCPUGenerator();
  return generator;
}

int own_gpu() {
  return chosen_gpu;
}

void expect_own_gpu(int index, std::string_view action) {
  if (index == own_gpu()) return;
  violate(Rule::kMixedDevices, "{} on GPU {}, expected this rank's GPU {}; use device().place",
          action, index, own_gpu());
}

}  // namespace runtime::sim

namespace runtime::cuda {

const char* build_kind() {
  return "CUDA";
}

std::string driver_problem() {
  return sim::is_broken("driver") ? "the simulated driver is broken" : "";
}

std::string pci_address(int index) {
  // Tasks with different lists stand for tasks that are bound to different GPUs.
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return fmt::format("simulated-{}-{}", visible != nullptr ? visible : "", index);
}

int device_count() {
  return sim::gpus().count;
}

std::string describe() {
  std::string text = "This build simulates CUDA and NCCL on the CPU.";
  for (int index = 0; index < device_count(); ++index)
    text += fmt::format("\nGPU {}: {}", index, sim::gpu_name());
  return text;
}

std::string use_device(int index) {
  static sim::Nvtx nvtx;
  torch::profiler::impl::registerCUDAMethods(&nvtx);
  sim::chosen_gpu = index;
  at::globalContext().lazyInitDevice(c10::kCUDA);
  c10::impl::VirtualGuardImpl(c10::kCUDA)
      .setDevice({c10::kCUDA, static_cast<c10::DeviceIndex>(index)});
  return sim::gpu_name();
}

int compute_capability() {
  return sim::gpus().capability;
}

int runtime_version() {
  return sim::kRuntimeVersion;
}

void* current_stream() {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the handle is opaque, and null for the default.
  return reinterpret_cast<void*>(sim::current_stream());
}

MemoryUse memory_use() {
  return {sim::peak_allocated_bytes(), sim::peak_allocated_bytes(), 0};
}

std::string pin(int index, void* memory, size_t bytes) {
  sim::expect_own_gpu(index, "memory is pinned");
  return sim::pin(memory, bytes);
}

void unpin(void* memory) {
  sim::unpin(memory);
}

}  // namespace runtime::cuda
