// Tests that a plugin's results do not depend on call history, batching or threads.
#include <future>
#include <numeric>

#include "check/trial.h"
#include "verify/tensor_errors.h"

namespace runtime {
namespace {

constexpr int64_t kSamplesRead = 64;

using Gradients = std::map<std::string, at::Tensor>;

void expect_close(const Gradients& got, const Gradients& expected, const char* when) {
  TensorErrors errors;
  for (const auto& [name, gradient] : expected) errors.add(name, got.at(name), gradient);
  if (!errors.first().empty()) fail("{}, the gradient of {}", when, errors.first());
}

void expect_equal(const Gradients& got, const Gradients& expected, const char* when) {
  for (const auto& [name, gradient] : expected) {
    if (!got.at(name).equal(gradient))
      fail(
          "{}, the gradient of {} differs; keep no state between calls, and get random numbers "
          "only from the host",
          when, name);
  }
}

void expect_equal(const Blueprint& model, const Sample& got, const Sample& expected,
                  const char* when) {
  for (size_t i = 0; i < model.fields.size(); ++i) {
    if (!got.field(i).equal(expected.field(i)))
      fail("{}: {} differs {}; it may depend only on the index and the key", expected.name(),
           model.fields[i].name, when);
  }
}

}  // namespace

std::string check_step(const Subject& subject, const World& world) {
  const Gradients gradients = Trial(subject.config, world).step();
  std::vector<std::string> untouched;
  for (const auto& [name, gradient] : gradients) {
    if (!gradient.any().item<bool>()) untouched.push_back(name);
  }
  if (untouched.empty())
    return fmt::format("all {} trainable parameters get a gradient", gradients.size());
  if (untouched.size() == gradients.size() && subject.plugin.kind() == PluginKind::kModel)
    fail("every gradient is zero; call add_loss with values that depend on the parameters");
  // A zero gradient is expected upstream of a zero-initialised weight.
  return fmt::format("the gradient is zero for {} of {} trainable parameters, such as {}",
                     untouched.size(), gradients.size(), untouched.front());
}

std::string check_repeatability(const Subject& subject, const World& world) {
  Trial trial(subject.config, world);
  const Gradients first = trial.step();
  trial.step({{3, 4}});
  expect_equal(trial.step(), first, "when a step is repeated");
  expect_equal(Trial(subject.config, world).step(), first, "in a second instance");
  return "a step is bitwise identical when repeated, and in a second instance";
}

std::string check_empty_batches(const Subject& subject, const World& world) {
  Trial trial(subject.config, world);
  expect_close(trial.step({{}, {0, 1, 2}, {}}), trial.step(),
               "beside micro-batches with no sample");
  return "micro-batches with no sample change nothing";
}

std::string check_samples_apart(const Subject& subject, const World& world) {
  Trial trial(subject.config, world);
  expect_close(trial.step({{2}, {0}, {1}}), trial.step(), "with one sample at a time");
  return "samples give the same gradients one at a time as in a batch";
}

std::string check_reading(const Subject& subject, const World& world) {
  const Trial trial(subject.config, world);
  const Blueprint& model = trial.model().blueprint();
  dummy_sample(experiment_of(subject.config).data.front(), model);
  const int64_t size = trial.samples().size(), count = std::min(size, kSamplesRead);
  const auto index_of = [&](int64_t i) { return count > 1 ? (size - 1) / (count - 1) * i : 0; };
  std::vector<Sample> samples;
  for (int64_t i = 0; i < count; ++i) {
    Counts counts(model);
    trial.model().count(samples.emplace_back(trial.read(index_of(i))), counts);
    if (const int64_t length = trial.samples().length(index_of(i));
        counts.tokens > static_cast<double>(length))
      fail("{} has {} tokens, but its length is given as {}", samples.back().name(), counts.tokens,
           length);
  }
  const auto read_backwards = [&](const char* when) {
    for (int64_t i = count - 1; i >= 0; --i)
      expect_equal(model, trial.read(index_of(i)), samples[i], when);
  };
  read_backwards("when it is read again");
  std::array<std::future<void>, 4> threads;
  for (auto& thread : threads)
    thread = std::async(std::launch::async, read_backwards, "when several threads read");
  for (auto& thread : threads) thread.get();
  return fmt::format("{} samples fit their lengths, in any order and on {} threads", count,
                     threads.size());
}

std::string check_streaming(const Subject& subject, const World& world) {
  constexpr int64_t kShardsRead = 4, kChunksRead = 4;
  const Trial trial(subject.config, world);
  const Experiment experiment = experiment_of(subject.config);
  const Dataset dataset(experiment.data.front(), trial.model().blueprint(), RT_PREFER_STREAMING);
  const Shards* shards = dataset.shards();
  if (shards == nullptr) return "it reads this data through an index";
  const auto described = [](const Shards::Chunk& chunk) {
    std::vector<int64_t> indices(std::min(chunk.samples->size(), kSamplesRead));
    std::iota(indices.begin(), indices.end(), 0);
    return std::tuple(chunk.samples->size(), chunk.next, chunk.samples->hash_of(indices));
  };
  int64_t chunks = 0;
  for (int64_t shard = 0; shard < std::min(shards->info().shard_count, kShardsRead); ++shard) {
    Shards::Reader reader(*shards, shard, 0);
    for (int64_t i = 0, start = 0; i < kChunksRead && start != RT_END_OF_SHARD; ++i, ++chunks) {
      const Shards::Chunk chunk = reader.next(),
                          again = Shards::Reader(*shards, shard, start).next();
      if (described(again) != described(chunk))
        fail("the chunk at {} of shard {} differs in a reader that starts there", start, shard);
      start = chunk.next;
    }
  }
  return fmt::format("{} chunks are the same in a reader that starts at them", chunks);
}

}  // namespace runtime
