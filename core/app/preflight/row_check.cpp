#include "preflight/row_check.h"

#include <ATen/Context.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/GradMode.h>
#include <c10/util/ScopeExit.h>

#include <cmath>
#include <list>
#include <ranges>

#include "preflight/row_probe.h"

namespace runtime {
namespace {

using Share = RowProbe::Share;

constexpr int kMostSamples = 4, kTrials = 3;
constexpr int64_t kPeriod = 65521;  // of a random weight's elements; a prime
constexpr double kFp32Tolerance = 1e-4, kNarrowTolerance = 3e-2;

// Random weights expose the operators that a zero-initialised weight would hide.
at::Tensor random_weight(const Parameter& parameter, RandomKey key) {
  const rt_parameter& declared = parameter.declaration;
  const Shape& shape = parameter.local_shape;
  // Only layers that the probe replaces use such weights, so they need no memory.
  if (declared.segment_count > 0)
    return at::zeros({1}, device().options(parameter.compute_type)).expand(shape);
  const int64_t count = element_count(shape);
  const bool is_given = declared.init == RT_INIT_VALUES;
  at::Tensor values = at::empty({is_given ? count : std::min(count, kPeriod)}, at::kFloat);
  if (is_given) {
    std::copy_n(declared.values, count, values.data_ptr<float>());
  } else {
    // A vector is positive, since it may be a variance. A matrix keeps the scale of its input.
    key.child(parameter.name).uniform(0, values.numel(), values.data_ptr<float>());
    const double fan_in = static_cast<double>(count) / static_cast<double>(shape[0]);
    values = shape.size() == 1 ? values.add(0.5) : values.sub(0.5).mul(std::sqrt(12 / fan_in));
  }
  return to_device(values)
      .to(parameter.compute_type)
      .repeat({(count + values.numel() - 1) / values.numel()})
      .narrow(0, 0, count)
      .view(shape);
}

MicroBatch first_samples(const Blueprint& model, Loader::Source& data) {
  const auto micro_batches = data.planner.distribute(data.planner.take_batch(data.order), 0, 1);
  std::vector<Sample> samples;
  std::vector<int64_t> positions;
  for (const PlannedSamples& planned : micro_batches | std::views::take(1)) {
    for (const PlannedSample& next : planned | std::views::take(kMostSamples)) {
      std::optional<Sample> sample = next.samples->read(next.index, data.key.child(next.position));
      if (!sample) continue;
      samples.push_back(std::move(*sample));
      positions.push_back(next.position);
    }
  }
  return pack(model, samples, std::move(positions));
}

struct RowCheck {
  // Holds the micro-batch between units, with one share of its rows.
  struct Variant {
    Variant(RowProbe given, const RowCheck& check)
        : probe(std::move(given)),
          inputs(check.batch, check.key, check.training, {check.layout, probe}) {}

    RowProbe probe;
    PassInputs inputs;
    Carry carry;
  };

  void run_unit(int32_t unit, Variant& variant) const {
    UnitRecord record;
    for (const char* key : reads_of(model.blueprint().units[unit]))
      record.inputs[key] = variant.carry.at(key);
    variant.probe.forget();
    Pass::run(unit, variant.inputs, record);
    for (const auto& [key, tensor] : record.outputs) variant.carry[key] = tensor;
  }

  std::list<Variant> open_variants(const std::vector<Share>& shares, RandomKey trial,
                                   const RowProbe::Assignment& assignment = {}) const {
    std::list<Variant> variants;
    for (const Share share : shares) {
      variants.emplace_back(RowProbe(share, trial, assignment), *this);
    }
    return variants;
  }

  // Runs one share alone to discover the model's selections, and assigns their rows.
  RowProbe::Assignment survey(Share share, RandomKey trial) const {
    std::list<Variant> variants = open_variants({share}, trial);
    compare(variants, trial);
    return RowProbe::assign_selections(variants.front().inputs.streams.by_name());
  }

  // Returns the first difference from the first variant. Only one unit has weights at a time.
  std::optional<std::string> compare(std::list<Variant>& variants, RandomKey trial) const {
    const double tolerance =
        device().compute_type == at::kFloat ? kFp32Tolerance : kNarrowTolerance;
    for (int32_t unit = 0; unit < std::ssize(model.blueprint().units); ++unit) {
      const rt_unit& declared = model.blueprint().units[unit];
      for (const int32_t index : parameters_of(declared))
        layout.parameter(index).value = random_weight(layout.parameter(index), trial);
      for (Variant& variant : variants) run_unit(unit, variant);
      for (const Variant& variant : variants | std::views::drop(1)) {
        if (const auto what = variant.probe.first_difference(variants.front().probe, tolerance))
          return fmt::format("in unit {}, {} depends on which rows a rank has", declared.name,
                             *what);
      }
      for (const int32_t index : parameters_of(declared)) layout.parameter(index).value.reset();
    }
    return std::nullopt;
  }

  // Describes how the model mixes rows, if it does. Throws if the model cannot run at all.
  std::optional<std::string> find_mixing() const {
    std::optional<std::string> found;
    try {
      // Rounding can flip a discrete choice such as a router's, but not in every trial.
      for (int trial = 0; trial < kTrials; ++trial) {
        std::list<Variant> variants =
            open_variants({Share::kSome, Share::kFirstPart, Share::kSecondPart}, RandomKey(trial),
                          survey(Share::kSome, RandomKey(trial)));
        found = compare(variants, RandomKey(trial));
        if (!found) break;
      }
    } catch (const Error& error) {
      survey(Share::kAll, RandomKey(0));
      found = fmt::format("it runs on all rows, but not on some of them ({})", error.what());
    }
    return found;
  }

  const Model& model;
  const MicroBatch& batch;
  RandomKey key;
  bool training;
  Layout& layout;  // Only the running unit has weights.
};

// Tries fp32 first, where rounding hides the least. A plugin's kernel may not support it.
std::optional<std::string> find_mixing(const Model& model, const MicroBatch& batch, RandomKey key,
                                       bool training) {
  const c10::NoGradGuard no_autograd;
  const at::NoTF32Guard no_tf32;
  const auto find_in = [&](c10::ScalarType type) {
    const DeviceOverride in_type([type](Device& d) { d.compute_type = type; });
    Layout layout(model, std::span<const int32_t>(), device());
    return RowCheck{model, batch, key, training, layout}.find_mixing();
  };
  try {
    return find_in(at::kFloat);
  } catch (const Error&) {
    if (device().compute_type == at::kFloat) throw;
    return find_in(device().compute_type);
  }
}

}  // namespace

void check_rows_stay_apart(Job& job, bool training) {
  const Mesh& mesh = job.layout.mesh();
  if (mesh.size(kRowAxes) == 1 || mesh.rank() != 0 || !job.experiment.run.check_rows) return;
  const Model& model = job.model;
  Loader::Source data = training ? job.training_data() : job.validation_data();
  const MicroBatch batch = first_samples(model.blueprint(), data);
  const RandomKey key = job.key(training ? "training draws" : "validation draws");
  std::optional<std::string> found;
  try {
    found = find_mixing(model, batch, key, training);
  } catch (const Error& error) {
    throw Error(error.exit_status(),
                fmt::format("{}\nThis was in the start-up check of the model's rows, which uses "
                            "random weights; run.check_rows=false skips it",
                            error.what()));
  }
  if (!found) return;
  refuse(
      "strategy: {} ranks share each sample's rows, but the model {} mixes rows outside attention: "
      "{}. The result would not be that of one rank. Choose strategies that do not split rows, or "
      "in the plugin, gather them with stream_whole before that operator and use stream_take after "
      "it",
      mesh.size(kRowAxes), model.instance().plugin().name(), *found);
}

}  // namespace runtime
