#include "plan/search.h"

#include <cmath>
#include <numeric>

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
    if (!expert_sizes_.empty()) {
      try_with_experts();
    } else if (world_.size > 1) {
      for (const std::string& outer : sharing_samples_) try_around(outer, try_layout(outer));
    }
    std::ranges::stable_sort(
        found_, {}, [](const FittingLayout& l) { return std::pair(l.seconds, l.peak_bytes); });
    return found_;
  }

 private:
  using Names = std::vector<std::string>;
  // A layout is comfortable if it fits without recomputation.
  struct Fit {
    double seconds = INFINITY;  // if it does not fit
    bool is_comfortable = false;
  };

  // Classifies each strategy by whether it splits the batch, the rows or the units when used alone.
  void sort_installed_strategies() {
    Names problems, others;
    const PluginSearch search(host_table(), variant_("none", {}).run.plugin_path);
    for (const Plugin* plugin : search.installed(problems)) {
      if (plugin->kind() != PluginKind::kStrategy) continue;
      const std::string name = plugin->path().stem();
      // The config's size may not fit two ranks.
      const bool has_size = declares(plugin->options(), "size");
      const auto mesh = mesh_of(has_size ? name + "=2" : name, {.size = 2, .node_size = 2});
      if (!mesh) {
        if (has_size) others.push_back(name);
        continue;
      }
      (mesh->size(kSampleAxes) > 1 ? sharing_samples_ : splitting_).push_back(name);
      if (mesh->size(RT_AXIS_TENSOR) > 1) on_tensor_axis_.push_back(name);
      if (mesh->size(RT_AXIS_CONTEXT) > 1) on_context_axis_.push_back(name);
    }
    for (const std::string& name : others) find_expert_sizes(name);
  }

  // A strategy that splits experts needs another one's ranks, and so cannot be used alone.
  void find_expert_sizes(const std::string& name) {
    const int64_t experts = model_.blueprint().common_experts();
    if (experts == 0 || !expert_sizes_.empty()) return;
    const int64_t largest = std::gcd<int64_t>(experts, world_.size);
    for (int size = 1; size <= largest; ++size) {
      const auto works_with = [&](const std::string& outer) {
        const auto mesh = mesh_of(fmt::format("{},{}={}", outer, name, size), world_);
        return mesh && mesh->size(RT_AXIS_EXPERT) == size;
      };
      if (largest % size == 0 && std::ranges::any_of(sharing_samples_, works_with))
        expert_sizes_.push_back(size);
    }
    if (expert_sizes_.size() < 2) expert_sizes_.clear();
    on_expert_axis_ = name;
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

  // Splits the model only around the fastest data-parallel strategy, unless none fits.
  void try_with_experts() {
    const auto within_node = std::ranges::upper_bound(expert_sizes_, world_.node_size);
    expert_choice_ = std::max<int64_t>(within_node - expert_sizes_.begin() - 1, 0);
    std::string fastest;
    Fit best;
    int64_t best_choice = std::ssize(expert_sizes_) - 1;
    for (const std::string& outer : sharing_samples_) {
      const Fit fit = choose_expert_size(outer);
      if (fit.seconds < best.seconds)
        std::tie(fastest, best, best_choice) = std::tie(outer, fit, expert_choice_);
    }
    expert_choice_ = best_choice;
    for (const std::string& outer : fastest.empty() ? sharing_samples_ : Names{fastest})
      try_around(outer, best);
  }

  // Starts from the last choice or the largest size, and moves on while that shortens the step. If
  // no size fits, the choice stays.
  Fit choose_expert_size(const std::string& outer) {
    std::map<int64_t, Fit> fits;
    const auto seconds_at = [&](int64_t choice) {
      expert_choice_ = choice;
      if (!fits.contains(choice)) fits[choice] = try_layout(with_experts(outer));
      return fits[choice].seconds;
    };
    const int64_t last = std::ssize(expert_sizes_) - 1, start = expert_choice_;
    // Groups that just span two nodes are slow, although the largest may be the fastest.
    int64_t best = seconds_at(last) * kSameTime < seconds_at(start) ? last : start;
    for (const int step : {1, -1}) {
      while (std::isfinite(seconds_at(best)) && best + step >= 0 && best + step <= last &&
             seconds_at(best + step) * kSameTime < seconds_at(best))
        best += step;
    }
    expert_choice_ = best;
    return fits[best];
  }

  // Adds the chosen size of the experts' strategy, or the next smaller one that a stage allows.
  std::string with_experts(const std::string& strategies) const {
    for (int64_t choice = expert_choice_; choice >= 0 && expert_sizes_[choice] > 1; --choice) {
      std::string all = fmt::format("{},{}={}", strategies, on_expert_axis_, expert_sizes_[choice]);
      if (mesh_of(all, world_)) return all;
    }
    return strategies;
  }

  // Splitting the model costs traffic, so it is tried only while memory or samples run short.
  void try_around(const std::string& outer, const Fit& alone) {
    if (alone.is_comfortable && gives_all_work(1)) return;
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
      const double fastest = fastest_seconds_;
      const Fit fit = try_layout(with_experts(fmt::format("{}={}", strategies, size)));
      // With experts, a search that went on to slower layouts would take too long.
      if (fit.is_comfortable ||
          (!expert_sizes_.empty() && std::isfinite(fit.seconds) && fit.seconds >= fastest))
        return gives_all_work(ways * size);
    }
    return false;
  }

  bool gives_all_work(int ways) const { return world_.size / ways <= data_.global_samples(); }

  // Lists the layout with the recomputation and the micro-batch size that make it fastest.
  Fit try_layout(const std::string& strategies) {
    std::optional<FittingLayout> best;
    bool is_comfortable = false;
    const Recompute own = variant_("none", {}).train.recompute;
    for (const auto& [recompute, name] :
         {std::pair(Recompute::kNone, "none"), std::pair(Recompute::kSelective, "selective"),
          std::pair(Recompute::kFull, "full")}) {
      Names overrides;
      if (recompute != own) overrides.push_back(fmt::format("train.recompute={}", name));
      const auto [layout, is_limited] = fastest_micro_batch(strategies, overrides);
      if (!layout) continue;
      is_comfortable |= recompute == Recompute::kNone;
      if (!best || layout->seconds * kSameTime < best->seconds) best = layout;
      // More recomputation can be faster only if it makes room for a larger micro-batch.
      if (!is_limited) break;
    }
    if (!best) return {};
    found_.push_back(*best);
    fastest_seconds_ = std::min(fastest_seconds_, best->seconds);
    return {best->seconds, is_comfortable};
  }

  // Halves the config's micro-batch until it fits, and further while that shortens the step. It
  // also returns whether memory has ruled out a size.
  std::pair<std::optional<FittingLayout>, bool> fastest_micro_batch(const std::string& strategies,
                                                                    const Names& overrides) const {
    const std::optional<Mesh> mesh = mesh_of(strategies, world_);
    if (!mesh) return {};
    const int64_t own = data_.micro_batch_sizes(variant_("none", {}).train, *mesh).front();
    const auto with_size = [&](int64_t size) {
      Names all = overrides;
      if (size != own) all.push_back(fmt::format("train.micro_batch_samples={}", size));
      return estimate(strategies, all);
    };
    const std::optional<FittingLayout> smallest = with_size(std::min<int64_t>(own, 1));
    bool is_limited = false;
    for (int64_t size = own; smallest && size > 1; size /= 2) {
      const std::optional<FittingLayout> layout = with_size(size);
      is_limited |= !layout;
      // Larger matmuls are more efficient, which the estimate does not know.
      if (layout && layout->seconds <= smallest->seconds * kSameTime) return {layout, is_limited};
    }
    return {smallest, is_limited};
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
  std::string on_expert_axis_;
  std::vector<int> expert_sizes_;  // ascending; empty unless the experts can be split
  int64_t expert_choice_ = -1;     // among them
  double fastest_seconds_ = INFINITY;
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
