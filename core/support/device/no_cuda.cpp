#include "base/error.h"
#include "device/cuda.h"
#include "device/cudnn.h"

namespace runtime {
namespace {

[[noreturn]] void unavailable() {
  fail("this build has no CUDA; build against a CUDA LibTorch");
}

}  // namespace

const char* cuda::build_kind() {
  return "CPU only";
}

std::string cuda::driver_problem() {
  return "";
}

std::string cuda::pci_address(int /*index*/) {
  unavailable();
}

int cuda::device_count() {
  return 0;
}

std::string cuda::describe() {
  return "This build has no CUDA.";
}

std::string cuda::use_device(int /*index*/) {
  unavailable();
}

int cuda::compute_capability() {
  unavailable();
}

int cuda::runtime_version() {
  unavailable();
}

void* cuda::current_stream() {
  unavailable();
}

cuda::MemoryUse cuda::memory_use() {
  unavailable();
}

std::string cuda::pin(int /*index*/, void* /*memory*/, size_t /*bytes*/) {
  unavailable();
}

void cuda::unpin(void* /*memory*/) {}

void cudnn::attend(const AttentionShape& /*shape*/, const AttentionTensors& /*tensors*/) {
  unavailable();
}

}  // namespace runtime
