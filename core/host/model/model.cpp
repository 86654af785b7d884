#include "model/model.h"

#include "base/escape.h"
#include "formats/weight_files.h"
#include "model/sample.h"
#include "plugin/boundary.h"

namespace runtime {
namespace {

rt_model_api checked_api(const Plugin& plugin) {
  const rt_model_api api = widen(plugin.descriptor().model);
  if (api.create == nullptr || api.count == nullptr || api.forward == nullptr) {
    refuse("{}: a model needs create, count and forward", plugin.path().string());
  }
  return api;
}

}  // namespace

Model::Model(const PluginSection& section, const LoraSettings* lora, Deriver deriver,
             const std::string& task)
    : settings_(section.settings),
      host_settings_(settings_),
      api_(checked_api(*section.plugin)),
      instance_(*section.plugin, [&](void** self) {
        if (!task.empty()) blueprint_.properties[RT_PROPERTY_TASK] = task;
        blueprint_.deriver = std::move(deriver);
        return api_.create(&settings_, &blueprint_, self);
      }) {
  if (blueprint_.parameters.empty() || blueprint_.units.empty() || blueprint_.terms.empty()) {
    fail("plugin {}: a model needs at least one parameter, unit and loss term",
         section.plugin->name());
  }
  if (const void* work = section.plugin->extension(RT_WORK_EXTENSION))
    work_ = widen(static_cast<const rt_work_extension*>(work));
  blueprint_.finish(host_settings_.from);
  choose_trainable();
  if (lora != nullptr && lora->is_enabled)
    lora_ = add_adapters(*lora, section, blueprint_, trains_);
  check_files();
  find_referenced();
  find_backward_units();
}

void Model::check_files() const {
  const Plugin& plugin = instance_.plugin();
  for (const auto& [name, file] : blueprint_.derived_files) {
    if (blueprint_.files.contains(name))
      fail("plugin {}: {} is both a derived file and an export file; rename one", plugin.name(),
           name);
  }
  // A square matrix would otherwise load from its own export transposed, with no error.
  const auto transposed = std::ranges::find_if(blueprint_.parameters, is_transposed);
  if (transposed != blueprint_.parameters.end() &&
      plugin.extension(RT_IMPORT_EXTENSION) == nullptr) {
    fail("plugin {}: {} is exported transposed, so the model needs {} to transpose it back",
         plugin.name(), transposed->name, RT_IMPORT_EXTENSION);
  }
}

std::vector<size_t> Model::matching(const Section& section, const std::string& key,
                                    const std::string& pattern) const {
  std::vector<std::string> names;
  for (const rt_parameter& parameter : blueprint_.parameters) names.emplace_back(parameter.name);
  return runtime::matching(section, key, pattern, names, "parameter");
}

void Model::choose_trainable() {
  for (const rt_parameter& parameter : blueprint_.parameters) {
    trains_.push_back((parameter.flags & RT_PARAMETER_FROZEN) == 0);
  }
  for (const std::string& pattern : host_settings_.freeze) {
    for (const size_t index : matching(settings_, "freeze", pattern)) trains_[index] = false;
  }
}

void Model::find_referenced() {
  std::map<std::string, bool> is_published;
  for (const auto& [name, key, path] : blueprint_.sources)
    is_published[name] = path && !is_checkpoint(*path);
  for (int32_t index = 0; index < std::ssize(trains_); ++index) {
    is_referenced_.push_back(!changes(index) && is_published[blueprint_.source_of(index).name] &&
                             (blueprint_.parameters[index].flags & RT_PARAMETER_PRIVATE) != 0);
  }
}

void Model::find_backward_units() {
  std::map<std::string, bool> carries_gradient;
  for (const rt_unit& unit : blueprint_.units) {
    const bool learns =
        std::ranges::any_of(parameters_of(unit), [&](int32_t p) { return trains(p); });
    const bool backward = learns || std::ranges::any_of(reads_of(unit), [&](const char* key) {
                            return carries_gradient[key];
                          });
    for (const char* key : writes_of(unit)) carries_gradient[key] = backward;
    has_backward_.push_back(backward);
    // The input gradient and the weight gradient each cost about one forward pass. An adapter's
    // weight gradient is negligible.
    const double passes = learns && !has_adapters() ? 3 : backward ? 2 : 1;
    flops_per_token_ += flops_per_row_.emplace_back(passes * unit.flops_per_token);
    flops_per_token_pair_ +=
        flops_per_pair_.emplace_back((backward ? 3 : 1) * unit.flops_per_token_pair);
  }
}

double Model::flops(int64_t tokens) const {
  const auto n = static_cast<double>(tokens);
  return n * (flops_per_token_ + n * flops_per_token_pair_);
}

std::vector<double> Model::unit_flops(const Sample& sample, int64_t tokens) const {
  const auto n = static_cast<double>(tokens);
  std::vector<rt_unit_work> units(blueprint_.units.size(), {n, n * n});
  if (work_.count != nullptr)
    instance_.call("count_work", sample.name().c_str(), work_.count, &sample, units.data());
  std::vector<double> by_unit;
  for (size_t i = 0; i < units.size(); ++i) {
    const auto [rows, pairs] = units[i];
    if (!(rows >= 0 && pairs >= 0)) {
      fail("plugin {}, in count_work of {}: got {} rows and {} pairs for {}, expected none below 0",
           instance_.plugin().name(), sample.name(), rows, pairs, blueprint_.units[i].name);
    }
    by_unit.push_back(rows * flops_per_row_[i] + pairs * flops_per_pair_[i]);
  }
  return by_unit;
}

void Model::count(const Sample& sample, Counts& counts) const {
  int64_t tokens = 0;
  std::vector<int64_t> terms(blueprint_.terms.size());
  try {
    instance_.call("count", sample.name().c_str(), api_.count, &sample, &tokens, terms.data());
  } catch (const Error& error) {
    if (error.exit_status() == RT_FAILED) throw;
    refuse("{}: {}", sample.name(), error.what());
  }
  if (tokens < 0 || std::ranges::min(terms) < 0)
    fail("plugin {}, in count of {}: got {} tokens and the term counts {}, expected none below 0",
         instance_.plugin().name(), sample.name(), tokens, terms);
  counts.tokens += static_cast<double>(tokens);
  for (const double of_unit : unit_flops(sample, tokens)) counts.flops += of_unit;
  for (size_t i = 0; i < terms.size(); ++i) counts.terms[i] += static_cast<double>(terms[i]);
}

double Model::loss(std::span<const double> totals, std::span<const double> counts) const {
  double loss = 0;
  for (size_t term = 0; term < counts.size(); ++term) {
    loss += blueprint_.terms[term].weight * totals[term] / std::max(counts[term], 1.0);
  }
  return loss;
}

NamedValues Model::named_values(std::span<const double> totals,
                                std::span<const double> counts) const {
  NamedValues values;
  for (size_t term = 0; term < counts.size(); ++term) {
    values.emplace_back("loss/" + to_utf8(blueprint_.terms[term].name),
                        totals[term] / std::max(counts[term], 1.0));
  }
  std::vector<const double*> sums;
  sums.reserve(blueprint_.sums.size());
  for (size_t sum = 0; sum < blueprint_.sums.size(); ++sum)
    sums.push_back(&totals[blueprint_.start_of_sum(sum)]);
  for (const rt_metric& metric : blueprint_.metrics) {
    double& value = values.emplace_back("model/" + to_utf8(metric.name), 0).second;
    instance_.plugin().call("a metric", metric.name,
                            [&] { return metric.compute(metric.context, sums.data(), &value); });
  }
  return values;
}

void Model::forward(int32_t unit, rt_pass& pass) const {
  instance_.call("the forward pass", blueprint_.units[unit].name, api_.forward, unit, &pass);
}

}  // namespace runtime
