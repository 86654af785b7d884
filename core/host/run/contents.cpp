#include "run/contents.h"

#include <fstream>

#include "base/checksum.h"
#include "base/file.h"
#include "checkpoint/folders.h"
#include "device/dtype.h"
#include "formats/archive.h"

namespace runtime {
namespace {

constexpr int64_t kSamples = 64, kFew = 8, kLengths = 4096;
constexpr int64_t kBlocks = 64, kBlockBytes = 1 << 20, kTensorBytes = 4096;
constexpr std::array kTokenizerExtensions{".json", ".txt", ".model", ".jinja", ".tiktoken"};

// Returns up to `count` evenly spaced numbers below `end`, including the first and the last.
std::vector<int64_t> evenly_spread(int64_t end, int64_t count) {
  std::vector<int64_t> numbers(std::min(end, count));
  for (int64_t i = 1; i < std::ssize(numbers); ++i)
    numbers[i] = static_cast<int64_t>(__int128_t{end - 1} * i / (std::ssize(numbers) - 1));
  return numbers;
}

// Hashes a whole file of up to 64 MiB, or 64 MiB spread over a larger one.
std::string hash_of_file(const fs::path& path) {
  const auto size = static_cast<int64_t>(fs::file_size(path));
  std::ifstream file(path, std::ios::binary);
  std::string hashes = std::to_string(size);
  for (const int64_t block : evenly_spread((size + kBlockBytes - 1) / kBlockBytes, kBlocks)) {
    std::string bytes(std::min(kBlockBytes, size - block * kBlockBytes), '\0');
    if (!file.seekg(block * kBlockBytes).read(bytes.data(), std::ssize(bytes)))
      throw_unreadable(path, errno);
    hashes += checksum(bytes);
  }
  return checksum(hashes);
}

std::string hash_of_tokenizer_folder(const fs::path& folder) {
  std::map<std::string, std::string> hashes;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    if (entry.is_regular_file() && !name.starts_with('.') && !name.ends_with(".index.json") &&
        std::ranges::count(kTokenizerExtensions, entry.path().extension()) > 0)
      hashes[name] = hash_of_file(entry.path());
  }
  return checksum(fmt::format("{}", hashes));
}

std::string hash_of_data_folder(const fs::path& folder) {
  std::vector<fs::path> files;
  for (auto entry =
           fs::recursive_directory_iterator(folder, fs::directory_options::skip_permission_denied);
       entry != fs::recursive_directory_iterator(); ++entry) {
    if (entry->path().filename().string().starts_with('.')) {
      entry.disable_recursion_pending();
    } else if (entry->is_regular_file()) {
      files.push_back(entry->path());
    }
  }
  std::ranges::sort(files);
  std::string hashes;
  for (const int64_t index : evenly_spread(std::ssize(files), kFew))
    hashes += hash_of_file(files[index]);
  return checksum(hashes);
}

void add_path(Contents& contents, const Section& section, const char* option) {
  const std::string key = section.name() == "model" ? "model." + std::string(option) : option;
  const auto hash = section.has(option) ? hash_of_paths(key, *section.value(option)) : "unset";
  if (hash) contents[key] = *hash;
}

void add_sources(Contents& contents, const Job& job, const StoredSources& stored,
                 const std::optional<Manifest>& resumed) {
  const auto own = checkpoints_of(job.experiment);
  for (const WeightSource& source : job.model.blueprint().sources) {
    // Frozen weights have a hash of all their bytes.
    if (!stored.at(source.name).hash.empty()) continue;
    const std::string name = source_entry(source.name);
    std::optional<std::string> hash = "none";
    if (source.path) {
      const bool is_substitute = !own.empty() && is_same_folder(*source.path, own.back());
      hash = is_substitute ? std::nullopt : hash_of_weights(*source.path);
    }
    if (hash) {
      contents[name] = *hash;
    } else if (resumed && resumed->contents.contains(name)) {
      contents[name] = resumed->contents.at(name);
    }
  }
}

void add_model_files(Contents& contents, const Job& job) {
  const Section& settings = job.model.settings();
  for (const rt_option& option : settings.declarations()) {
    if (is_other_model_path(job.model, option)) add_path(contents, settings, option.name);
  }
  const PluginInstance& plugin = job.model.instance();
  if (const auto function = contents_extension(plugin.plugin()).hash) {
    uint64_t hash = 0;
    plugin.call("hash", nullptr, function, &hash);
    contents[kModelFiles] = fmt::format("{:016x}", hash);
  }
}

}  // namespace

bool is_data_path(const rt_option& option) {
  return option.type == RT_OPTION_PATH && (option.flags & RT_OPTION_REQUIRED) != 0;
}

bool is_other_model_path(const Model& model, const rt_option& option) {
  return option.type == RT_OPTION_PATH && option.name != std::string_view("from") &&
         std::ranges::count(model.blueprint().sources, option.name, &WeightSource::key) == 0;
}

// The start of each tensor is enough to tell two sets of weights apart, and keeps resuming fast.
std::optional<std::string> hash_of_weights(const fs::path& path) try {
  if (is_checkpoint(path)) return checksum(fmt::format("{}", read_manifest(path).rank_files));
  Archive archive(path);
  std::string hashes;
  for (const Archive::Entry& entry : archive.entries()) {
    hashes += fmt::format("{} {} {}", entry.name, entry.dtype, entry.shape);
    if (!from_safetensors(entry.dtype) || entry.begin == entry.end) continue;
    const at::Tensor values = archive.read(entry.name);
    hashes += checksum({static_cast<const char*>(values.const_data_ptr()),
                        std::min<size_t>(values.nbytes(), kTensorBytes)});
  }
  return checksum(hashes);
} catch (const Error& error) {
  // A resumed run does not need these files, and a new run reports the error when it loads them.
  if (error.exit_status() != RT_BAD_INPUT) throw;
  return std::nullopt;
}

Contents hash_samples(const Dataset& dataset) {
  if (const std::optional<std::string> hash = dataset.contents_hash())
    return {{kAllSamples, *hash}};
  const Samples& all = *dataset.samples();
  std::vector<int64_t> lengths{dataset.size()};
  for (const int64_t index : evenly_spread(dataset.size(), kLengths))
    lengths.push_back(all.length(index));
  const std::string samples = all.hash_of(evenly_spread(dataset.size(), kSamples));
  return {{kSomeSamples, checksum(fmt::format("{} {}", samples, lengths))}};
}

std::string hash_few(const Dataset& dataset, int64_t size) {
  return dataset.samples()->hash_of(evenly_spread(size, kFew));
}

std::string hash_held_out(const Dataset& dataset, DataSplit split) {
  const Subset held_out = Subset::validation(split.size, split.held_out);
  std::vector<int64_t> indices = evenly_spread(held_out.size(), kSamples);
  for (int64_t& index : indices) index = held_out[index];
  return dataset.samples()->hash_of(indices);
}

std::optional<std::string> hash_of_paths(const std::string& key, const Value& paths,
                                         bool with_data_folders) {
  const auto* list = paths.get_if<Value::List>();
  std::string hashes;
  for (const Value& item : list != nullptr ? *list : Value::List{paths}) {
    const auto* path = item.get_if<std::string>();
    if (path == nullptr || !fs::exists(*path)) return std::nullopt;
    if (fs::is_regular_file(*path)) {
      hashes += hash_of_file(*path);
    } else if (key.starts_with("model.") && fs::is_directory(*path)) {
      hashes += hash_of_tokenizer_folder(*path);
    } else if (with_data_folders && fs::is_directory(*path)) {
      hashes += hash_of_data_folder(*path);
    } else {
      return std::nullopt;
    }
  }
  return checksum(hashes);
}

Contents hash_data(DataSource& source) {
  const Dataset& dataset = source.dataset();
  Contents contents = hash_samples(dataset);
  if (const auto versions = dataset.versions_hash()) contents[kVersions] = *versions;
  if (source.is_streamed()) return contents;
  for (const rt_option& option : dataset.settings().declarations()) {
    if (contents.contains(kSomeSamples) && is_data_path(option))
      add_path(contents, dataset.settings(), option.name);
  }
  contents[kFewSamples] = hash_few(dataset, dataset.size());
  if (source.holds_out()) contents[kHeldOutSamples] = hash_held_out(dataset, source.split());
  return contents;
}

Contents hash_contents(Job& job, const StoredSources& sources,
                       const std::optional<Manifest>& resumed) {
  Contents contents;
  for (DataSource& source : job.validation) {
    if (job.experiment.checkpoint.keep_best)
      contents[kValidationSamples] += hash_samples(source.dataset()).begin()->second;
  }
  contents[kComputeType] = to_config(job.device.compute_type);
  add_sources(contents, job, sources, resumed);
  add_model_files(contents, job);
  return contents;
}

std::optional<bool> are_equal(const Contents& first, const Contents& second,
                              const std::string& name) {
  if (!first.contains(name) || !second.contains(name)) return std::nullopt;
  return first.at(name) == second.at(name);
}

std::optional<bool> have_equal_samples(const Contents& first, const Contents& second) {
  const std::optional<bool> all = are_equal(first, second, kAllSamples);
  return all ? all : are_equal(first, second, kSomeSamples);
}

}  // namespace runtime
