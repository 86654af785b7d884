#include "plan/report.h"

#include "base/text.h"
#include "run/job.h"

namespace runtime {
namespace {

std::string counted(int64_t count, const char* one, const char* several) {
  return fmt::format("{} {}", fmt::group_digits(count), count == 1 ? one : several);
}

std::string tokens_per_second(const DummyBatch& data, double seconds) {
  const auto tokens = static_cast<double>(data.global_samples() * data.tokens());
  return seconds > 0 ? fmt::format("{}", fmt::group_digits(std::llround(tokens / seconds))) : "-";
}

}  // namespace

void print_job(const Model& model, const DummyBatch& data, const World& world,
               const DryRun& dry_run) {
  fmt::print("model    {}\n", describe_parameters(model));
  fmt::print("mesh     {}, {} per node; {}\n", dry_run.mesh.describe(), world.node_size,
             device().description);
  fmt::print("sample   {}: {}\n", counted(data.tokens(), "token", "tokens"), data.describe());
  fmt::print("batch    {}; on a rank, {} of up to {}\n",
             counted(data.global_samples(), "sample", "samples"),
             counted(std::ssize(dry_run.micro_batches), "micro-batch", "micro-batches"),
             dry_run.micro_batches.front());
  if (const int64_t idle = idle_ranks(dry_run.mesh, data); idle > 0)
    fmt::print("         {} ranks get no sample; raise the batch size, or split the model\n", idle);
}

void print_memory(const DryRun& dry_run) {
  const auto row = [&](const char* label,
                       const std::function<int64_t(const PlannedMemory&)>& bytes) {
    std::string cells;
    int64_t most = 0;
    for (const PlannedStage& stage : dry_run.stages) {
      cells += fmt::format("{:>12}", format_bytes(bytes(stage.memory)));
      most = std::max(most, bytes(stage.memory));
    }
    if (most > 0) fmt::print("  {:<24}{}\n", label, cells);
  };
  fmt::print("\nMemory per rank, at its peak{}\n",
             dry_run.stages.size() > 1 ? ", by pipeline stage" : "");
  row("weights", &PlannedMemory::weights);
  row("gradients", &PlannedMemory::gradients);
  row("optimizer state", &PlannedMemory::optimizer);
  row("permanent buffers", &PlannedMemory::buffers);
  row("activations", &PlannedMemory::activations);
  row("batches", &PlannedMemory::batches);
  row("total", &PlannedMemory::total);
  row("offloaded to CPU memory", &PlannedMemory::offloaded);
}

void print_traffic(const DryRun& dry_run) {
  constexpr double kSmallestListed = 1024;  // Smaller transfers are only a step's metrics.
  fmt::print("\nTraffic that a rank sends per step\n");
  for (size_t index = 0; index < dry_run.stages.size(); ++index) {
    if (dry_run.stages.size() > 1) fmt::print("  stage {}\n", index);
    for (const auto& [operation, axes, ranks, crosses_nodes, bytes] :
         dry_run.stages[index].traffic) {
      if (bytes < kSmallestListed) continue;
      fmt::print("  {:<24}{:>12}  among {} ranks ({}), {}\n", operation,
                 format_bytes(std::llround(bytes)), ranks, axes,
                 crosses_nodes ? "between nodes" : "within a node");
    }
    fmt::print("  {:<24}{:>12}\n", "in all",
               format_bytes(std::llround(dry_run.stages[index].sent_bytes())));
  }
}

void print_speed(const DryRun& dry_run, const DummyBatch& data, const Hardware& hardware) {
  fmt::print(
      "\nEstimated speed, at {:g} TFLOP/s, {:g} GB/s within a node and {:g} GB/s between nodes\n",
      hardware.flops_per_second / 1e12, hardware.bandwidth_within_node / 1e9,
      hardware.bandwidth_between_nodes / 1e9);
  fmt::print("  {:<24}{:>12.4g}\n", "seconds per step", dry_run.seconds);
  fmt::print("  {:<24}{:>12}\n", "tokens per second", tokens_per_second(data, dry_run.seconds));
}

void print_layouts(const std::vector<FittingLayout>& layouts, const DummyBatch& data) {
  fmt::print("Layouts that fit, best first:\n{:>12}{:>14}{:>12}{:>12}{:>12}{:>11}\n", "s per step",
             "tokens/s", "memory", "traffic", "idle ranks", "time");
  for (const auto& [arguments, peak_bytes, idle, sent_bytes, seconds] : layouts) {
    fmt::print("{:>12.4g}{:>14}{:>12}{:>12}{:>12}{:>9.2f} x   {}\n", seconds,
               tokens_per_second(data, seconds), format_bytes(peak_bytes),
               format_bytes(std::llround(sent_bytes)), idle,
               layouts.front().seconds > 0 ? seconds / layouts.front().seconds : 1, arguments);
  }
  if (layouts.front().idle_ranks > 0)
    fmt::print("Idle ranks get no sample; raise the batch size, or use fewer ranks.\n");
}

}  // namespace runtime
