#include "plan/search.h"

#include <numeric>

#include "bindings/host_table.h"

namespace runtime {
namespace {

// These approximate a node of H100s.
constexpr double kFlopsPerSecond = 4e14, kBytesPerSecondWithinNode = 3e11,
                 kBytesPerSecondBetweenNodes = 4e10;
constexpr std::array kSplitSizes{2, 4, 8};

class Search {
 public:
  Search(const Variant& variant, const Model& model, const DummyBatch& data, const World& world,
         int64_t limit)
      : variant_(variant), model_(model), data_(data), world_(world), limit_(limit) {}

  std::vector<FittingLayout> run() {
    sort_installed_strategies();
    try_layouts({});
    if (found_.empty() && variant_("none", {}).train.recompute != Recompute::kFull)
      try_layouts({"train.recompute=full"});
    std::ranges::stable_sort(
        found_, {}, [](const FittingLayout& l) { return std::pair(l.seconds, l.peak_bytes); });
    return found_;
  }

 private:
  // Classifies each strategy by whether it splits the batch or the model when used alone.
  void sort_installed_strategies() {
    std::vector<std::string> problems;
    const PluginSearch search(host_table(), variant_("none", {}).run.plugin_path);
    for (const Plugin* plugin : search.installed(problems)) {
      if (plugin->kind() != PluginKind::kStrategy) continue;
      const std::string name = plugin->path().stem();
      // The config's size may not fit two ranks.
      const bool has_size = declares(plugin->options(), "size");
      if (const auto mesh = mesh_of(has_size ? name + "=2" : name, {.size = 2, .node_size = 2}))
        (mesh->size(kSampleAxes) > 1 ? sharing_samples_ : splitting_).push_back(name);
    }
  }

  // Returns nullopt if the config or the number of ranks does not allow these strategies.
  std::optional<Mesh> mesh_of(const std::string& strategies, const World& world) const {
    try {
      return mesh_for(variant_(strategies, {}), model_, world);
    } catch (const Error& error) {
      if (error.exit_status() != RT_BAD_INPUT) throw;
      return std::nullopt;
    }
  }

  void try_layouts(const std::vector<std::string>& overrides) {
    if (world_.size == 1) {
      fits("none", overrides);
      return;
    }
    for (const std::string& outer : sharing_samples_) {
      // Splitting the model costs traffic, so try it only when memory or samples run short.
      if (fits(outer, overrides) && data_.global_samples() >= world_.size) continue;
      for (const std::string& inner : splitting_) {
        for (const int size : sizes_for_splitting()) {
          if (fits(fmt::format("{},{}={}", outer, inner, size), overrides)) break;
        }
      }
    }
  }

  // Returns the sizes to try, starting with the smallest that gives every rank work.
  std::vector<int> sizes_for_splitting() const {
    std::vector<int> sizes;
    for (const int size : kSplitSizes) {
      if (world_.size % size != 0) continue;
      if (!sizes.empty() && world_.size / sizes.back() > data_.global_samples()) sizes.clear();
      sizes.push_back(size);
    }
    return sizes;
  }

  bool fits(const std::string& strategies, const std::vector<std::string>& overrides) {
    try {
      const Experiment experiment = variant_(strategies, overrides);
      const DryRun dry_run = run_dry(experiment, model_, data_, world_, limit_);
      if (dry_run.peak_bytes() > limit_) return false;
      FittingLayout& layout = found_.emplace_back("--strategy " + strategies, dry_run.peak_bytes(),
                                                  idle_ranks(dry_run.mesh, data_));
      for (const std::string& setting : overrides) layout.arguments += " " + setting;
      estimate(dry_run, experiment.train.recompute == Recompute::kFull, layout);
      return true;
    } catch (const Error& error) {
      if (error.exit_status() != RT_BAD_INPUT) throw;
      return false;  // For example, the size does not divide the number of heads.
    }
  }

  void estimate(const DryRun& dry_run, bool recomputes, FittingLayout& layout) const {
    const auto& sizes = dry_run.micro_batches;
    const auto samples = static_cast<double>(std::reduce(sizes.begin(), sizes.end()));
    const double with_bubble = static_cast<double>(sizes.size() + dry_run.stages.size() - 1) /
                               static_cast<double>(sizes.size());
    const double compute = samples * model_.flops(data_.tokens()) * (recomputes ? 4.0 / 3 : 1) *
                           with_bubble / dry_run.mesh.size(kRowAxes | RT_AXIS_PIPELINE) /
                           kFlopsPerSecond;
    for (const PlannedStage& stage : dry_run.stages) {
      double bytes = 0, seconds = compute;
      for (const PlannedTraffic& traffic : stage.traffic) {
        bytes += traffic.bytes;
        seconds += traffic.bytes / (traffic.crosses_nodes ? kBytesPerSecondBetweenNodes
                                                          : kBytesPerSecondWithinNode);
      }
      layout.sent_bytes = std::max(layout.sent_bytes, bytes);
      layout.seconds = std::max(layout.seconds, seconds);
    }
  }

  const Variant& variant_;
  const Model& model_;
  const DummyBatch& data_;
  const World& world_;
  int64_t limit_;
  std::vector<std::string> sharing_samples_, splitting_;
  std::vector<FittingLayout> found_;
};

}  // namespace

int64_t idle_ranks(const Mesh& mesh, const DummyBatch& data) {
  const int shares = mesh.size(kSampleAxes);
  return std::max<int64_t>(shares - data.global_samples(), 0) * (mesh.size() / shares);
}

std::vector<FittingLayout> find_layouts(const Variant& variant, const Model& model,
                                        const DummyBatch& data, const World& world, int64_t limit) {
  return Search(variant, model, data, world, limit).run();
}

}  // namespace runtime
