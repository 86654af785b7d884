#include "plan/dummy_batch.h"

#include <ATen/ops/zeros.h>

#include <numeric>

#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

constexpr double kMaxElements = 1 << 28;

Sample from_fields(const Blueprint& model, const std::map<std::string, int64_t>& sizes) {
  Sample sample(model, 0);
  std::set<std::string> names;
  for (const rt_field& field : model.fields) {
    if ((field.flags & RT_FIELD_ALTERNATIVE) != 0) continue;
    Shape shape;
    for (const auto& [name, typical] : std::span(field.dimensions, field.ndim)) {
      if (name != nullptr) names.insert(name);
      shape.push_back(name != nullptr && sizes.contains(name) ? sizes.at(name) : typical);
    }
    if (std::accumulate(shape.begin(), shape.end(), 1.0, std::multiplies()) > kMaxElements)
      refuse("--shape: {} would be {}, expected at most {:.0f} elements", field.name, shape,
             kMaxElements);
    sample.set(field.name, describe(at::zeros(shape, at::kByte)));
  }
  for (const auto& [name, size] : sizes) {
    if (names.contains(name)) continue;
    refuse("--shape: the model's samples have no dimension \"{}\"; those that vary are: {}", name,
           names.empty() ? "none" : fmt::format("{}", fmt::join(names, ", ")));
  }
  sample.finish();
  return sample;
}

Sample choose(const PluginSection& data, const Blueprint& model,
              const std::map<std::string, int64_t>& sizes) {
  std::optional<Sample> offered =
      data.plugin != nullptr && sizes.empty() ? dummy_sample(data, model) : std::nullopt;
  return offered ? std::move(*offered) : from_fields(model, sizes);
}

}  // namespace

DummyBatch::DummyBatch(const Experiment& experiment, const Model& model,
                       const std::map<std::string, int64_t>& sizes)
    : train_(experiment.train),
      workers_(experiment.data.plugin != nullptr ? DataSettings(experiment.data.settings).workers
                                                 : 0),
      model_(model.blueprint()),
      sample_(choose(experiment.data, model_, sizes)),
      counts_(model_) {
  model.count(sample_, counts_);
}

std::string DummyBatch::describe() const {
  std::vector<std::string> fields;
  for (size_t i = 0; i < model_.fields.size(); ++i) {
    if (sample_.field(i).numel() > 0)
      fields.push_back(fmt::format("{} {}", model_.fields[i].name, sample_.field(i).sizes().vec()));
  }
  return fmt::format("{}", fmt::join(fields, ", "));
}

BatchPlanner DummyBatch::planner(const TrainSettings& train) const {
  return {train,
          {Subset::training(1, 0), {}, std::nullopt},
          [this](int64_t /*index*/) { return std::max<int64_t>(tokens(), 1); },
          [](int64_t /*length*/) { return 1.0; }};
}

int64_t DummyBatch::global_samples() const {
  return std::ssize(planner(train_).batch_at(0));
}

int64_t DummyBatch::bytes_read_ahead(int64_t samples) const {
  size_t bytes = 0;
  for (size_t i = 0; i < model_.fields.size(); ++i) bytes += sample_.field(i).nbytes();
  // Count the queued batches and the current step's batch.
  return (workers_ + 2) * samples * static_cast<int64_t>(bytes);
}

std::vector<int64_t> DummyBatch::micro_batch_sizes(const TrainSettings& train,
                                                   const Mesh& mesh) const {
  BatchPlanner batches = planner(train);
  std::vector<int64_t> sizes;
  for (const PlannedSamples& samples :
       batches.distribute(batches.batch_at(0), 0, mesh.size(kSampleAxes)))
    sizes.push_back(std::ssize(samples));
  return sizes;
}

Batch DummyBatch::batch(std::span<const int64_t> sizes) const {
  Batch batch{.counts = counts_};
  for (const int64_t size : sizes) {
    if (!packed_.contains(size))
      packed_[size] = pack(model_, std::vector(size, sample_), std::vector<int64_t>(size));
    batch.micro_batches.push_back(packed_[size]);
  }
  return batch;
}

}  // namespace runtime
