#include "startup/select_device.h"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <c10/core/AutogradState.h>

#include <fstream>

#include "base/cores.h"
#include "base/text.h"
#include "comm/socket.h"
#include "comm/store.h"
#include "device/cuda.h"
#include "device/device.h"
#include "device/dry.h"
#include "device/dtype.h"
#include "device/peak.h"

namespace runtime {
namespace {

// Slurm's --gpus-per-task and --gpu-bind show each task only some of the node's GPUs, numbered from
// 0. Several tasks may see the same ones, so each claims one by its PCI address.
std::optional<int> claim_gpu(const World& world, int gpus) {
  std::string boot;  // Containers on different nodes may share a hostname.
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  for (int i = 0; i < gpus; ++i) {
    const int gpu = (world.local_rank + i) % gpus;
    const std::string key =
        fmt::format("the GPU {} of {} {}", cuda::pci_address(gpu), host_name(), boot);
    if (world.store->next_number(key) == 0) return gpu;
  }
  return std::nullopt;
}

std::optional<int> choose_gpu(const RunSettings& run, const World& world) {
  const auto& choice = run.device;
  if (choice == "cpu") return std::nullopt;
  if (const std::string problem = cuda::driver_problem(); !problem.empty())
    run.refuse("device", "{}. To train on the CPU, set run.device=cpu", problem);
  const int gpus = cuda::device_count();
  if (choice == "cuda" && gpus == 0) {
    run.refuse("device", "got \"cuda\", but {}; use run.device=cpu",
               std::string_view(cuda::build_kind()) == "CUDA"
                   ? "no GPU is visible"
                   : "this runtime was built without CUDA");
  }
  if (gpus == 0) return std::nullopt;
  if (gpus >= world.node_size) return world.local_rank % gpus;
  const std::optional<int> claimed = world.has_own_launcher ? std::nullopt : claim_gpu(world, gpus);
  if (!claimed) {
    run.refuse("device",
               "the {} ranks of this node need a GPU each, but it has {}; start fewer, or use "
               "run.device=cpu",
               world.node_size, gpus);
  }
  return claimed;
}

void select_precision(const PrecisionSettings& precision, Device& chosen) {
  const bool on_gpu = chosen.place.is_cuda();
  const bool from_ampere_on = on_gpu ? cuda::has_bfloat16() : chosen.is_gpu;
  std::string compute = precision.compute;
  // CPU matmuls in bf16 are ten times slower without bf16 instructions, so auto avoids them.
  if (compute == "auto") compute = from_ampere_on ? "bf16" : "fp32";
  if (compute == "tf32" && !from_ampere_on) {
    precision.refuse("compute",
                     "tf32 needs an NVIDIA GPU of the Ampere generation or newer; use fp32");
  }
  chosen.uses_tf32 = compute == "tf32";
  if (on_gpu) {
    at::globalContext().setAllowTF32CuBLAS(chosen.uses_tf32);
    at::globalContext().setAllowTF32CuDNN(chosen.uses_tf32);
    // The reference attention runs per sample, and cuDNN would compile a plan for each length.
    at::globalContext().setSDPUseCuDNN(false);
  }
  chosen.compute_type = from_config(compute == "tf32" ? "fp32" : compute);
  chosen.reduce_type = from_config(precision.reduce);
  chosen.master_type = from_config(precision.master);
  if (chosen.master_type != at::kFloat && chosen.master_type != chosen.compute_type) {
    precision.refuse("master", "bf16 weights need precision.compute=bf16, but that is {}", compute);
  }
  if (chosen.reduce_type == at::kHalf && chosen.compute_type != at::kHalf) {
    precision.refuse("reduce",
                     "fp16 gradients need the loss scaling of precision.compute=fp16; use bf16");
  }
  if (on_gpu) chosen.peak_flops = peak_flops(chosen.description, compute);
  chosen.description += ", " + compute;
}

// Binds the rank to cores near its GPU, and returns the number of cores that it has.
int bind_near_gpu(const World& world) {
  if (world.launcher_cores.empty()) return world.cores;
  std::vector<std::string> gpus(world.node_size);
  for (int rank = 0; rank < world.node_size; ++rank) gpus[rank] = cuda::pci_address(rank);
  const Cores cores = share_near_gpus(world.launcher_cores, gpus, world.local_rank);
  if (cores.empty()) return world.cores;
  bind_to(cores);
  return static_cast<int>(cores.size());
}

}  // namespace

void select_device(const RunSettings& run, const PrecisionSettings& precision, const World& world) {
  use_cpu_pool();
  const std::optional<int> gpu = choose_gpu(run, world);
  const int cores = gpu ? bind_near_gpu(world) : world.cores;
  const auto threads = static_cast<int>(run.threads.value_or(cores));
  at::set_num_threads(threads);
  // Backward runs on this thread, so strategies issue their collectives in a fixed order.
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);

  Device chosen;
  chosen.is_deterministic = run.deterministic;
  if (chosen.is_deterministic) {
    // cuBLAS is deterministic only with this setting.
    setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);
    at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
    at::globalContext().setDeterministicFillUninitializedMemory(false);
  }

  chosen.fused_kernels = run.fused_kernels;
  chosen.checks_buffers = run.check_buffers;
  chosen.shares_memory = run.shared_memory;
  chosen.cudnn_for_equal_lengths = run.cudnn_attention.value_or(!chosen.is_deterministic);
  chosen.cudnn_for_packed_rows = run.cudnn_attention.value_or(false);
  if (chosen.cudnn_for_packed_rows && chosen.is_deterministic)
    run.refuse("cudnn_attention", "it is not deterministic; turn it or run.deterministic off");
  if (gpu) {
    if (is_loopback(world.store->own_address())) setenv("NCCL_SOCKET_IFNAME", "lo", /*replace=*/0);
    chosen.place = {c10::kCUDA, static_cast<c10::DeviceIndex>(*gpu)};
    chosen.is_gpu = true;
    chosen.description = cuda::use_device(*gpu);
  } else {
    chosen.description = fmt::format("CPU, {} thread{} per rank", threads, threads == 1 ? "" : "s");
  }
  select_precision(precision, chosen);
  set_device(std::move(chosen));
}

void select_dry_device(const RunSettings& run, const PrecisionSettings& precision) {
  dry::count_memory();
  at::set_num_threads(1);
  c10::AutogradState::get_tls_state().set_multithreading_enabled(false);
  Device chosen;
  chosen.place = c10::kMeta;
  chosen.is_gpu = run.device != "cpu";
  chosen.fused_kernels = run.fused_kernels;
  chosen.is_deterministic = run.deterministic;
  chosen.description = chosen.is_gpu ? "GPU" : "CPU";
  select_precision(precision, chosen);
  set_device(std::move(chosen));
}

}  // namespace runtime
