#include "plan/plan.h"

#include <spdlog/spdlog.h>

#include <numeric>

#include "base/text.h"
#include "cli/variants.h"
#include "hub/hub.h"
#include "plan/search.h"
#include "plan/shape_rules.h"
#include "quantise/recipe.h"
#include "train/job.h"
#include "train/starting_files.h"

namespace runtime {
namespace {

constexpr int kGpusPerHost = 8;
constexpr int64_t kMaxRanks = 1 << 16, kMaxDimension = 1 << 24;
// The rest is for CUDA's and NCCL's own memory, and for gaps between tensors.
constexpr double kUsableShare = 0.9;

World world_of(const PlanRequest& request) {
  const int64_t size = int64_t{request.ranks} * request.hosts.value_or(1);
  if (size > kMaxRanks)
    refuse("--nproc and --nnodes: got {} ranks, expected at most {}", size, kMaxRanks);
  const bool fills_hosts = !request.hosts && device().is_gpu;
  return {.size = static_cast<int>(size),
          .host_size = fills_hosts ? std::min(request.ranks, kGpusPerHost) : request.ranks};
}

std::map<std::string, int64_t> parse_shape(const std::vector<std::string>& items) {
  std::map<std::string, int64_t> sizes;
  for (const std::string& item : items) {
    const std::vector<std::string> sides = split(item, '=');
    const int64_t size = sides.size() == 2 ? parse_integer(sides[1]).value_or(0) : 0;
    if (size < 1 || size > kMaxDimension)
      refuse(
          "--shape: got \"{}\", expected NAME=SIZE with a size from 1 to {}, such as length=1024",
          item, kMaxDimension);
    sizes[sides[0]] = size;
  }
  return sizes;
}

std::string counted(int64_t count, const char* one, const char* several) {
  return fmt::format("{} {}", fmt::group_digits(count), count == 1 ? one : several);
}

void print_job(const Model& model, const StandIn& data, const World& world,
               const Rehearsal& rehearsal) {
  fmt::print("model    {}\n", describe_parameters(model));
  fmt::print("mesh     {}, {} to a host; {}\n", rehearsal.mesh.describe(), world.host_size,
             device().description);
  fmt::print("sample   {}: {}\n", counted(data.tokens(), "token", "tokens"), data.describe());
  fmt::print("batch    {}; on a rank, {} of up to {}\n",
             counted(data.global_samples(), "sample", "samples"),
             counted(std::ssize(rehearsal.micro_batches), "micro-batch", "micro-batches"),
             rehearsal.micro_batches.front());
  if (const int shares = rehearsal.mesh.size(kSampleAxes); shares > data.global_samples()) {
    fmt::print("         {} ranks get no sample; raise the batch, or split the model\n",
               (shares - data.global_samples()) * (world.size / shares));
  }
}

void print_memory(const Rehearsal& rehearsal) {
  const auto row = [&](const char* label,
                       const std::function<int64_t(const PlannedMemory&)>& bytes) {
    std::string cells;
    int64_t most = 0;
    for (const PlannedStage& stage : rehearsal.stages) {
      cells += fmt::format("{:>12}", format_bytes(bytes(stage.memory)));
      most = std::max(most, bytes(stage.memory));
    }
    if (most > 0) fmt::print("  {:<24}{}\n", label, cells);
  };
  fmt::print("\nMemory per rank, at its peak{}\n",
             rehearsal.stages.size() > 1 ? ", by pipeline stage" : "");
  row("weights", &PlannedMemory::weights);
  row("gradients", &PlannedMemory::gradients);
  row("optimizer state", &PlannedMemory::optimizer);
  row("permanent buffers", &PlannedMemory::buffers);
  row("activations", &PlannedMemory::activations);
  row("batches", &PlannedMemory::batches);
  row("total", &PlannedMemory::total);
  row("besides, in main memory", &PlannedMemory::offloaded);
}

void print_traffic(const Rehearsal& rehearsal) {
  constexpr double kSmallestListed = 1024;  // below it, a step's own few numbers
  fmt::print("\nTraffic that a rank sends per step\n");
  for (size_t index = 0; index < rehearsal.stages.size(); ++index) {
    if (rehearsal.stages.size() > 1) fmt::print("  stage {}\n", index);
    double total = 0;
    for (const auto& [operation, axes, ranks, crosses_hosts, bytes] :
         rehearsal.stages[index].traffic) {
      total += bytes;
      if (bytes < kSmallestListed) continue;
      fmt::print("  {:<24}{:>12}  among {} ranks ({}), {}\n", operation,
                 format_bytes(std::llround(bytes)), ranks, axes,
                 crosses_hosts ? "between hosts" : "within a host");
    }
    fmt::print("  {:<24}{:>12}\n", "in all", format_bytes(std::llround(total)));
  }
}

void print_layouts(const std::vector<FittingLayout>& layouts) {
  if (layouts.empty()) {
    fmt::print(
        "None of the layouts tried fits, even with train.recompute=full. Lower "
        "train.micro_batch_samples, add ranks, or offload.\n");
    return;
  }
  fmt::print("Layouts that fit, best first:\n{:>12}{:>12}{:>14}\n", "memory", "traffic",
             "est. time");
  for (const auto& [arguments, peak_bytes, sent_bytes, seconds] : layouts) {
    fmt::print("{:>12}{:>12}{:>12.2f} x   {}\n", format_bytes(peak_bytes),
               format_bytes(std::llround(sent_bytes)),
               layouts.front().seconds > 0 ? seconds / layouts.front().seconds : 1, arguments);
  }
}

}  // namespace

void print_plan(const Invocation& given, const PlanRequest& request) {
  const Experiment asked = experiment_of(with(given, {"precision.emulate=true"}), "plan");
  Invocation planned = without_quantising(given);
  PluginSection model_section = asked.model;
  resolve_hub_names(model_section.settings, HubFiles::kWithoutWeights);
  if (model_section.settings.hub_values().empty()) check_source(model_section.settings);
  select_dry_device(asked.run, asked.precision);
  register_shape_rules();

  const World world = world_of(request);
  const Model model(model_section, asked.lora_if_any());
  const StandIn data(asked, model, parse_shape(request.shape));
  spdlog::set_level(spdlog::level::err);  // or each stage and layout would repeat what a run says
  const auto formats = plan_precision(asked.precision, model.blueprint());
  const Rehearsal rehearsal = rehearse(experiment_of(planned, "plan"), model, data, world);
  print_job(model, data, world, rehearsal);
  print_memory(rehearsal);
  if (std::ranges::any_of(formats, [](const auto& format) { return format.has_value(); }))
    fmt::print("  FP8 and FP4 layers are counted as if they were in the compute type.\n");
  print_traffic(rehearsal);
  if (!request.device_bytes) return;

  const auto limit =
      static_cast<int64_t>(kUsableShare * static_cast<double>(*request.device_bytes));
  fmt::print("\nThis layout {} in {}, of which tensors may take {}.\n",
             rehearsal.peak_bytes() <= limit ? "fits" : "does not fit",
             format_bytes(*request.device_bytes), format_bytes(limit));
  std::fflush(stdout);
  std::erase_if(planned.overrides,
                [](const std::string& setting) { return setting.starts_with("strategy."); });
  const Variant variant = [&](const std::string& strategies,
                              const std::vector<std::string>& overrides) {
    planned.strategies = strategies;
    return experiment_of(with(planned, overrides), "plan");
  };
  print_layouts(find_layouts(variant, model, data, world, limit));
}

}  // namespace runtime
