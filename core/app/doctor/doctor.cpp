#include "doctor/doctor.h"

#include <ATen/Version.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty_like.h>
#include <ATen/ops/mm.h>
#include <ATen/ops/randn.h>
#include <torch/version.h>

#include <numeric>

#include "comm/communicator.h"
#include "device/cuda.h"
#include "device/dtype.h"
#include "device/side_stream.h"
#include "doctor/large_checks.h"
#include "preflight/format_checks.h"
#include "preflight/kernel_checks.h"
#include "quantise/matmul.h"
#include "startup/select_device.h"

namespace runtime {
namespace {

class Findings {
 public:
  explicit Findings(int rank) : rank_(rank) {}

  void note(const std::string& line) const {
    if (rank_ == 0) fmt::print("{}\n", line);
    std::fflush(stdout);
  }
  void check(bool passed, const std::string& what) {
    note(fmt::format("  {}  {}", passed ? "ok  " : "FAIL", what));
    if (!passed) failures_.push_back(what);
  }
  const std::vector<std::string>& failures() const { return failures_; }

 private:
  int rank_;
  std::vector<std::string> failures_;
};

void check_kernels(Findings& findings) {
  std::vector types{at::kFloat};
  if (device().place.is_cuda()) types.push_back(at::kHalf);
  if (device().place.is_cuda() && cuda::has_bfloat16()) types.push_back(at::kBFloat16);
  findings.note("Fused kernels, against their reference implementations in fp32 on the CPU:");
  for (const c10::ScalarType type : types) {
    for (const KernelCheck& check : kernel_checks()) {
      const double error = kernel_error(check, type), limit = allowed_kernel_error(type);
      findings.check(error <= limit, fmt::format("{} {}: off by {:.1e}, limit {:.1e}",
                                                 to_config(type), check.name, error, limit));
    }
  }
}

void check_large(Findings& findings) {
  if (!device().place.is_cuda())
    refuse("--large: it checks the GPU's kernels, but there is no GPU");
  findings.note("Fused kernels, past 2^31 elements:");
  const double limit = allowed_kernel_error(device().compute_type);
  check_large_tensors([&](const std::string& name, double error) {
    findings.check(error <= limit,
                   fmt::format("{}: off by {:.1e}, limit {:.1e}", name, error, limit));
  });
}

void check_formats(Findings& findings) {
  findings.note("FP8 and FP4:");
  for (const auto& [name, recipe] : checked_recipes()) {
    if (device().uses_cuda_kernels()) {
      const int64_t count = differing_codes(recipe, at::kBFloat16);
      findings.check(
          count == 0,
          fmt::format("{}: the cast differs from its reference in {} elements", name, count));
    }
    if (const std::string missing = missing_hardware(recipe.scaling); !missing.empty()) {
      findings.note(fmt::format("  none  {}: only emulated, since it needs {}", name, missing));
      continue;
    }
    const double error = matmul_error(recipe);
    findings.check(error <= kAllowedMatmulError,
                   fmt::format("{}: the matmuls differ from the emulation by {:.1e}, limit {:.1e}",
                               name, error, kAllowedMatmulError));
  }
}

void check_collectives(Group& group, Findings& findings) {
  constexpr int64_t kCount = 1000;
  const int64_t rank = group.rank(), size = group.size();
  const at::Tensor counting = at::arange(kCount * size, device().options(at::kFloat));
  const auto part_of = [&](int64_t peer) { return counting.narrow(0, peer * kCount, kCount); };
  const int64_t sum_of_factors = size * (size + 1) / 2;
  findings.note(fmt::format("Collectives, over {} rank{}:", size, size == 1 ? "" : "s"));

  at::Tensor whole = counting.mul(rank + 1);
  group.all_reduce(whole).wait();
  findings.check(whole.allclose(counting.mul(sum_of_factors)), "all_reduce, sum");
  whole = counting.add(rank);
  group.all_reduce(whole, RT_MAX).wait();
  findings.check(whole.equal(counting.add(size - 1)), "all_reduce, maximum");
  // Run the collectives in place, as the strategies do.
  const at::Tensor part = whole.fill_(-1).narrow(0, rank * kCount, kCount).copy_(part_of(rank));
  group.all_gather(whole, part).wait();
  findings.check(whole.equal(counting), "all_gather");
  const at::Tensor pinned = pinned_zeros(kCount, at::kFloat);
  start_copy(pinned, part_of(rank)).wait();
  group.all_gather(whole.fill_(-1), pinned).wait();
  findings.check(whole.equal(counting), "a copy to main memory, and all_gather from there");
  group.reduce_scatter(part, whole.copy_(counting.mul(rank + 1))).wait();
  findings.check(part.allclose(part_of(rank).mul(sum_of_factors)), "reduce_scatter");
  // Each rank sends i rows to rank i, so the first gets none.
  std::vector<int64_t> sent(size);
  std::iota(sent.begin(), sent.end(), 0);
  const at::Tensor received = counting.new_empty({size * rank});
  group
      .all_to_all_rows(received, std::vector(size, rank),
                       counting.new_full({size * (size - 1) / 2}, rank), sent)
      .wait();
  findings.check(
      received.equal(counting.narrow(0, 0, size).view({size, 1}).expand({size, rank}).flatten()),
      "all_to_all, with uneven counts");
  if (size == 1) return;
  // Send along a chain and not a ring, since NCCL's first transfer waits for the peer.
  if (rank > 0) group.receive(part, group.rank() - 1).wait();
  if (rank + 1 < size) group.send(part_of(rank), group.rank() + 1).wait();
  const at::Tensor wrong = part.ne(part_of(std::max<int64_t>(rank - 1, 0))).sum().mul(rank).view(1);
  group.all_reduce(wrong).wait();
  findings.check(wrong.item<int64_t>() == 0, "send and receive");
}

// Returns the best time of a few runs after a warm-up. Reading `result` waits for the device.
double seconds_of(const std::function<void()>& work, const at::Tensor& result) {
  const int repeats = result.is_cuda() ? 10 : 1;
  double best = INFINITY;
  for (int round = 0; round < 4; ++round) {
    const auto began = std::chrono::steady_clock::now();
    for (int i = 0; i < repeats; ++i) work();
    result.view(-1)[0].item();
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began;
    if (round > 0) best = std::min(best, elapsed.count() / repeats);
  }
  return best;
}

void measure(Group& group, const Findings& findings) {
  const bool on_gpu = device().place.is_cuda();
  const int64_t size = on_gpu ? 8192 : 1024;
  const at::Tensor matrix = at::randn({size, size}, device().options(device().compute_type));
  at::Tensor output = at::empty_like(matrix);
  const double flops = 2.0 * static_cast<double>(size * size * size);
  findings.note("Throughput of rank 0:");
  findings.note(
      fmt::format("  matmul in {}: {:.3g} TFLOP/s", to_config(device().compute_type),
                  flops / seconds_of([&] { at::mm_out(output, matrix, matrix); }, output) / 1e12));
  const at::Tensor source = at::randn({on_gpu ? 1 << 27 : 1 << 24}, device().options(at::kFloat));
  const at::Tensor target = at::empty_like(source);
  const double gigabytes = static_cast<double>(source.nbytes()) / 1e9;
  findings.note(fmt::format("  memory copy: {:.1f} GB/s, read and written",
                            2 * gigabytes / seconds_of([&] { target.copy_(source); }, target)));
  if (on_gpu) {
    const at::Tensor pinned = pinned_zeros(source.numel(), at::kFloat);
    findings.note(
        fmt::format("  copy from main memory: {:.1f} GB/s",
                    gigabytes / seconds_of([&] { start_copy(target, pinned).wait(); }, target)));
  }
  if (group.size() == 1) return;
  findings.note(fmt::format(
      "  all_reduce: {:.1f} GB/s of input",
      gigabytes / seconds_of([&] { group.all_reduce(target, RT_MAX).wait(); }, target)));
}

}  // namespace

void run_doctor(const DoctorOptions& options, const World& world) {
  const Origin origin{kCommandLine};
  const RunSettings run({origin, {{"device", {{options.device}, origin}}}});
  select_device(run, PrecisionSettings(RawSection{origin}), world);
  Findings findings(world.rank);
  findings.note(fmt::format("runtime {} on LibTorch {}; the CPU has {}", RUNTIME_VERSION,
                            TORCH_VERSION, at::get_cpu_capability()));
  findings.note(cuda::describe());
  findings.note("This rank computes on: " + device().description);

  const Mesh mesh({{"doctor", RT_AXIS_REPLICATE, RT_REMAINING_RANKS}}, world.rank, world.size,
                  world.node_size);
  Communicator communicator(world, mesh, device());
  if (options.large) {
    check_large(findings);
  } else {
    check_kernels(findings);
    check_formats(findings);
  }
  Group& group = communicator.connected();
  check_collectives(group, findings);
  measure(group, findings);

  const std::vector<std::string> failures =
      communicator.share(fmt::format("{}", fmt::join(findings.failures(), "; ")));
  for (size_t rank = 0; rank < failures.size(); ++rank) {
    if (failures[rank].empty()) continue;
    fail("rank {} failed: {}. run.fused_kernels=false trains without the kernels", rank,
         failures[rank]);
  }
  findings.note("All checks passed.");
}

}  // namespace runtime
