#include "plan/dummy_batch.h"

#include <ATen/ops/zeros.h>

#include <numeric>

#include "data/dataset.h"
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

// Of a mixture, this takes the dataset with the longest sample.
Sample choose(const Experiment& experiment, const Model& model,
              const std::map<std::string, int64_t>& sizes) {
  std::optional<Sample> longest;
  double most_tokens = -1;
  for (const PluginSection& data : experiment.data) {
    if (!sizes.empty() || DataSettings(data.settings).weight == 0) continue;
    const std::optional<Sample> offered = dummy_sample(data, model.blueprint());
    Sample sample = offered ? *offered : from_fields(model.blueprint(), sizes);
    Counts counts(model.blueprint());
    model.count(sample, counts);
    if (counts.tokens > most_tokens) longest.emplace(std::move(sample));
    most_tokens = std::max(most_tokens, counts.tokens);
  }
  return longest ? std::move(*longest) : from_fields(model.blueprint(), sizes);
}

class RepeatedSample : public DatasetOrder {
 public:
  explicit RepeatedSample(int64_t length) : length_(length) {}

  std::optional<PlannedSample> peek() override { return PlannedSample{.length = length_}; }
  void advance() override {}
  const DataCursor& cursor() const override { return cursor_; }

 private:
  int64_t length_;
  DataCursor cursor_;
};

double equal_cost(int64_t /*length*/) {
  return 1;
}

}  // namespace

DummyBatch::DummyBatch(const Experiment& experiment, const Model& model,
                       const std::map<std::string, int64_t>& sizes)
    : train_(experiment.train),
      model_(model.blueprint()),
      sample_(choose(experiment, model, sizes)),
      counts_(model_) {
  for (const PluginSection& data : experiment.data)
    workers_ = std::max(workers_, DataSettings(data.settings).workers);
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

PlannedSamples DummyBatch::global_batch(const BatchPlanner& planner) const {
  DataOrder order;
  order.add(std::make_unique<RepeatedSample>(std::max<int64_t>(tokens(), 1)));
  return planner.take_batch(order);
}

int64_t DummyBatch::global_samples() const {
  return std::ssize(global_batch({train_, equal_cost}));
}

int64_t DummyBatch::bytes_read_ahead(int64_t samples) const {
  size_t bytes = 0;
  for (size_t i = 0; i < model_.fields.size(); ++i) bytes += sample_.field(i).nbytes();
  // Count the queued batches and the current step's batch.
  return (workers_ + 2) * samples * static_cast<int64_t>(bytes);
}

std::vector<int64_t> DummyBatch::micro_batch_sizes(const TrainSettings& train,
                                                   const Mesh& mesh) const {
  const BatchPlanner batches(train, equal_cost);
  std::vector<int64_t> sizes;
  for (const PlannedSamples& samples :
       batches.distribute(global_batch(batches), 0, mesh.size(kSampleAxes)))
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
