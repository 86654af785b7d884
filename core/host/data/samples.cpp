#include "data/samples.h"

#include "base/checksum.h"
#include "telemetry/log.h"

namespace runtime {

Samples::Samples(const PluginSection& section, const Blueprint& model, Functions functions,
                 std::shared_ptr<void> state, int64_t size)
    : section_(section),
      model_(model),
      functions_(functions),
      state_(std::move(state)),
      size_(size) {}

int64_t Samples::length(int64_t index) const {
  int64_t length = 0;
  section_.plugin->call("length", nullptr,
                        [&] { return functions_.length(state_.get(), index, &length); });
  return std::max<int64_t>(length, 1);  // A length of 0 would never fill a token budget.
}

Sample Samples::read_or_throw(int64_t index, RandomKey key) const {
  Sample sample(model_, index);
  section_.plugin->call("read", std::string(sample.name()).c_str(),
                        [&] { return functions_.read(state_.get(), index, key.value(), &sample); });
  sample.finish();
  return sample;
}

std::optional<Sample> Samples::read(int64_t index, RandomKey key) const {
  try {
    return read_or_throw(index, key);
  } catch (const Damaged& damage) {
    if (DataSettings(section_.settings).max_skipped == 0)
      refuse("{}. To skip such samples, set data.max_skipped", damage.what());
    warn_from_any_rank(fmt::format("skipping a sample: {}", damage.what()));
    return std::nullopt;
  }
}

std::vector<Sample> Samples::read_good(const std::vector<int64_t>& indices) const {
  std::vector<Sample> samples;
  for (const int64_t index : indices) {
    try {
      samples.push_back(read_or_throw(index, RandomKey(0).child(index)));
    } catch (const Error& error) {
      // A bad sample is reported when the run reaches it.
      if (error.exit_status() != RT_BAD_INPUT) throw;
    }
  }
  return samples;
}

std::string Samples::hash_of(const std::vector<int64_t>& indices) const {
  std::string hashes;
  for (const int64_t index : indices) {
    for (const Sample& sample : read_good({index})) hashes += sample.hash();
  }
  return checksum(hashes);
}

}  // namespace runtime
