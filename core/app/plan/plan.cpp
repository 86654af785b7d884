#include "plan/plan.h"

#include <spdlog/spdlog.h>

#include "base/text.h"
#include "hf/resolve.h"
#include "launch/variants.h"
#include "plan/flop_counter.h"
#include "plan/report.h"
#include "plan/shape_rules.h"
#include "quantise/recipe.h"
#include "run/derived_files.h"
#include "run/job.h"
#include "startup/select_device.h"
#include "startup/starting_files.h"

namespace runtime {
namespace {

constexpr int kGpusPerNode = 8;
constexpr int64_t kMaxRanks = 1 << 16, kMaxDimension = 1 << 24;
// The rest is for CUDA's and NCCL's own memory, and for gaps between tensors.
constexpr double kUsableShare = 0.9;

World world_of(const PlanRequest& request) {
  const int64_t size = int64_t{request.ranks} * request.nodes.value_or(1);
  if (size > kMaxRanks)
    refuse("--nproc and --nnodes: got {} ranks, expected at most {}", size, kMaxRanks);
  const bool fills_nodes = !request.nodes && device().is_gpu;
  return {.size = static_cast<int>(size),
          .node_size = fills_nodes ? std::min(request.ranks, kGpusPerNode) : request.ranks};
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

std::vector<FittingLayout> other_layouts(Invocation planned, const Model& model,
                                         const DummyBatch& data, const World& world,
                                         const Hardware& hardware, int64_t limit) {
  // Such an override would bring its strategy into every layout.
  std::erase_if(planned.overrides,
                [](const std::string& setting) { return setting.starts_with("strategy."); });
  const Variant variant = [&](const std::string& strategies, const Overrides& overrides) {
    planned.strategies = strategies;
    return experiment_of(with(planned, overrides), "plan");
  };
  return find_layouts(variant, model, data, world, hardware, limit);
}

}  // namespace

void print_plan(const Invocation& given, const PlanRequest& request) {
  const Experiment asked = experiment_of(with(given, {"precision.emulate=true"}), "plan");
  const Invocation planned = without_quantising(given);
  PluginSection model_section = asked.model;
  resolve_hub_names(model_section.settings, HubFiles::kWithoutWeights);
  if (model_section.settings.hub_values().empty()) check_source(model_section.settings);
  select_dry_device(asked.run, asked.precision);
  register_shape_rules();
  count_operator_flops();
  const Hardware hardware{request.tflops * 1e12, request.node_bandwidth * 1e9,
                          request.network_bandwidth * 1e9};

  const World world = world_of(request);
  const Model model(model_section, &asked.lora, deriver_for(asked, World()));
  const DummyBatch data(asked, model, parse_shape(request.shape));
  // Otherwise each stage and layout would repeat a run's log messages.
  spdlog::set_level(spdlog::level::err);
  const auto formats = plan_precision(asked.precision, model.blueprint());
  const auto limit = static_cast<int64_t>(kUsableShare * request.device_bytes.value_or(0));
  bool fits = false;
  if (request.device_bytes && asked.strategies.empty() && world.size > 1) {
    fmt::print("model    {}\nThe config names no strategy.\n", describe_parameters(model));
  } else {
    const DryRun dry_run = run_dry(experiment_of(planned, "plan"), model, data, world, hardware);
    print_job(model, data, world, dry_run);
    print_memory(dry_run);
    if (std::ranges::any_of(formats, [](const auto& format) { return format.has_value(); }))
      fmt::print("  FP8 and FP4 layers are counted as if they were in the compute dtype.\n");
    print_traffic(dry_run);
    print_speed(dry_run, data, hardware);
    if (!request.device_bytes) return;
    fits = dry_run.peak_bytes() <= limit;
    fmt::print("\nThis layout {} in {}, of which tensors may use {}.\n",
               fits ? "fits" : "does not fit", format_bytes(std::llround(*request.device_bytes)),
               format_bytes(limit));
  }
  std::fflush(stdout);
  if (const auto layouts = other_layouts(planned, model, data, world, hardware, limit);
      !layouts.empty()) {
    print_layouts(layouts, data);
  } else if (fits) {
    fmt::print("No other layout that was tried fits.\n");
  } else {
    fmt::print(
        "None of the layouts tried fits, even with train.recompute=full and micro-batches of one "
        "sample. Use smaller samples, add ranks, or offload. With --strategy, the plan shows what "
        "uses the memory.\n");
  }
}

}  // namespace runtime
