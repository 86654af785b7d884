// A dataset that comes in blocks, and misbehaves on request. Each sample holds its block's number.
#include <runtime/dataset.hpp>

#include <atomic>
#include <cstdlib>

namespace {

constexpr int64_t kBlockSize = 4, kBlocks = 32, kLength = 3;

// Unlike an option, a variable is no setting of the run. It is -1 if unset.
int64_t variable(const char* name) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoll(text) : -1;
}

class Blocks {
 public:
  static constexpr const char* name = "blocks";
  static constexpr const char* summary = "A dataset for tests";
  static std::vector<rt::Option> options() {
    if (std::getenv("BLOCKS_HOST_KEY") != nullptr)
      return {rt::Option::integer("max_samples", "The host's, but only in [validation]")};
    return {rt::Option::string("fault", "What goes wrong").defaults_to("''")};
  }

  Blocks(const rt::Options& options, const rt::Blueprint& /*model*/)
      : fault_(options.get<std::string>("fault")) {}

  int64_t size() const {
    return fault_ == "throw_in_size" ? throw std::runtime_error("a planted fault")
                                     : kBlocks * kBlockSize;
  }
  static int64_t block_end(int64_t index) { return (index / kBlockSize + 1) * kBlockSize; }
  int64_t length(int64_t /*index*/) const { return fault_ == "short_length" ? 1 : kLength; }

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    if (fault_ == "abort") std::abort();
    if (index == variable("BLOCKS_UNREADABLE")) rt::fail("the disk is gone");
    std::vector<int64_t> ids(kLength, fault_ == "keeps_state" ? reads_++ % 31 : index / kBlockSize);
    if (variable("BLOCKS_FIRST_TOKEN") >= 0) ids.front() = variable("BLOCKS_FIRST_TOKEN");
    sample.set("input_ids", ids);
    sample.set("labels", ids);
  }

  static void stand_in(const rt::Options& options, const rt::Blueprint& /*model*/,
                       const rt::Sample& /*sample*/) {
    if (options.get<std::string>("fault") == "throw_in_stand_in") rt::fail("a planted fault");
  }

 private:
  std::string fault_;
  mutable std::atomic<int64_t> reads_ = 0;
};

}  // namespace

RT_DATASET_PLUGIN(Blocks)
