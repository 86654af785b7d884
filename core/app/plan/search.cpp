#include "plan/search.h"

#include "bindings/host_table.h"

namespace runtime {
namespace {

constexpr std::array kSplitSizes{2, 4, 8};

class Search {
 public:
  Search(const Variant& variant, const Model& model, const DummyBatch& data, const World& world,
         const Hardware& hardware, int64_t limit)
      : variant_(variant),
        model_(model),
        data_(data),
        world_(world),
        hardware_(hardware),
        limit_(limit) {}

  std::vector<FittingLayout> run() {
    sort_installed_strategies();
    if (world_.size == 1) try_layout("none");
    for (const std::string& outer : world_.size > 1 ? sharing_samples_ : Names()) try_around(outer);
    std::ranges::stable_sort(
        found_, {}, [](const FittingLayout& l) { return std::pair(l.seconds, l.peak_bytes); });
    return found_;
  }

 private:
  using Names = std::vector<std::string>;
  // A layout is comfortable if it fits without recomputation.
  enum Fit : uint8_t { kNever, kWithRecomputation, kComfortable };

  // Classifies each strategy by whether it splits the batch, the rows or the units when used alone.
  void sort_installed_strategies() {
    std::vector<std::string> problems;
    const PluginSearch search(host_table(), variant_("none", {}).run.plugin_path);
    for (const Plugin* plugin : search.installed(problems)) {
      if (plugin->kind() != PluginKind::kStrategy) continue;
      const std::string name = plugin->path().stem();
      // The config's size may not fit two ranks.
      const bool has_size = declares(plugin->options(), "size");
      const auto mesh = mesh_of(has_size ? name + "=2" : name, {.size = 2, .node_size = 2});
      if (!mesh) continue;
      (mesh->size(kSampleAxes) > 1 ? sharing_samples_ : splitting_).push_back(name);
      if (mesh->size(RT_AXIS_TENSOR) > 1) on_tensor_axis_.push_back(name);
      if (mesh->size(RT_AXIS_CONTEXT) > 1) on_context_axis_.push_back(name);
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

  // Splitting the model costs traffic, so it is tried only while memory or samples run short.
  void try_around(const std::string& outer) {
    if (try_layout(outer) == kComfortable && gives_all_work(1)) return;
    bool is_enough = false;
    for (const std::string& inner : splitting_)
      is_enough |= try_sizes(fmt::format("{},{}", outer, inner), 1);
    for (const std::string& tensor : is_enough ? Names() : on_tensor_axis_) {
      for (const std::string& context : on_context_axis_) {
        for (const int size : kSplitSizes) {
          if (world_.size % (2 * size) == 0 && size <= world_.node_size)
            try_sizes(fmt::format("{},{}={},{}", outer, tensor, size, context), size);
        }
      }
    }
  }

  // Gives the last strategy a size, starting with the smallest that gives every rank work. The
  // others already split `ways` ways. Returns whether one is comfortable and leaves no rank idle.
  bool try_sizes(const std::string& strategies, int ways) {
    std::vector<int> sizes;
    for (const int size : kSplitSizes) {
      if (world_.size % (ways * size) != 0) continue;
      if (!sizes.empty() && !gives_all_work(ways * sizes.back())) sizes.clear();
      sizes.push_back(size);
    }
    for (const int size : sizes) {
      if (try_layout(fmt::format("{}={}", strategies, size)) == kComfortable)
        return gives_all_work(ways * size);
    }
    return false;
  }

  bool gives_all_work(int ways) const { return world_.size / ways <= data_.global_samples(); }

  // Lists the layout with the recomputation and the micro-batch size that make it fastest.
  Fit try_layout(const std::string& strategies) {
    std::optional<FittingLayout> best;
    Fit fit = kNever;
    const Recompute own = variant_("none", {}).train.recompute;
    for (const auto& [recompute, name] :
         {std::pair(Recompute::kFull, "full"), std::pair(Recompute::kSelective, "selective"),
          std::pair(Recompute::kNone, "none")}) {
      Names overrides;
      if (recompute != own) overrides.push_back(fmt::format("train.recompute={}", name));
      const std::optional<FittingLayout> layout = fastest_micro_batch(strategies, overrides);
      if (!layout) break;
      fit = recompute == Recompute::kNone ? kComfortable : kWithRecomputation;
      // Selective recomputation adds no matmul, but is never faster than none.
      if (!best || layout->seconds <= best->seconds * kSameTime) best = layout;
    }
    if (best) found_.push_back(*best);
    return fit;
  }

  // Halves the config's micro-batch until it fits, and further while that shortens the step.
  std::optional<FittingLayout> fastest_micro_batch(const std::string& strategies,
                                                   const Names& overrides) const {
    const std::optional<Mesh> mesh = mesh_of(strategies, world_);
    if (!mesh) return std::nullopt;
    const int64_t own = data_.micro_batch_sizes(variant_("none", {}).train, *mesh).front();
    const auto with_size = [&](int64_t size) {
      Names all = overrides;
      if (size != own) all.push_back(fmt::format("train.micro_batch_samples={}", size));
      return estimate(strategies, all);
    };
    std::optional<FittingLayout> smallest = with_size(std::min<int64_t>(own, 1));
    for (int64_t size = own; smallest && size > 1; size /= 2) {
      const std::optional<FittingLayout> layout = with_size(size);
      // Larger matmuls are more efficient, which the estimate does not know.
      if (layout && layout->seconds <= smallest->seconds * kSameTime) return layout;
    }
    return smallest;
  }

  std::optional<FittingLayout> estimate(const std::string& strategies,
                                        const Names& overrides) const {
    try {
      const DryRun dry_run =
          run_dry(variant_(strategies, overrides), model_, data_, world_, hardware_, limit_);
      if (dry_run.peak_bytes() > limit_) return std::nullopt;
      FittingLayout layout{"--strategy " + strategies, dry_run.peak_bytes(),
                           idle_ranks(dry_run.mesh, data_), 0, dry_run.seconds};
      for (const std::string& setting : overrides) layout.arguments += " " + setting;
      for (const PlannedStage& stage : dry_run.stages)
        layout.sent_bytes = std::max(layout.sent_bytes, stage.sent_bytes());
      return layout;
    } catch (const Error& error) {
      if (error.exit_status() != RT_BAD_INPUT) throw;
      return std::nullopt;  // For example, the size does not divide the number of heads.
    }
  }

  // Estimates within this factor count as equal.
  static constexpr double kSameTime = 1.02;

  const Variant& variant_;
  const Model& model_;
  const DummyBatch& data_;
  const World& world_;
  const Hardware& hardware_;
  int64_t limit_;
  Names sharing_samples_, splitting_, on_tensor_axis_, on_context_axis_;
  std::vector<FittingLayout> found_;
};

}  // namespace

int64_t idle_ranks(const Mesh& mesh, const DummyBatch& data) {
  const int shares = mesh.size(kSampleAxes);
  return std::max<int64_t>(shares - data.global_samples(), 0) * (mesh.size() / shares);
}

std::vector<FittingLayout> find_layouts(const Variant& variant, const Model& model,
                                        const DummyBatch& data, const World& world,
                                        const Hardware& hardware, int64_t limit) {
  return Search(variant, model, data, world, hardware, limit).run();
}

}  // namespace runtime
