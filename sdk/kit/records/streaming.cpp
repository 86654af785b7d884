#include <algorithm>
#include <map>

#include <runtime/kit/records/streaming.hpp>

namespace rt::records {
namespace {

// Less data is indexed within seconds, and fewer shards would shuffle poorly.
constexpr int64_t kLeastStreamedBytes = 128 << 20, kFewestStreamedShards = 8;
constexpr int64_t kHashedFiles = 3;

int64_t total_size(const std::vector<files::Path>& paths) {
  int64_t bytes = 0;
  for (const files::Path& path : paths) bytes += size_of(path);
  return bytes;
}

}  // namespace

rt::Option streaming_option() {
  return rt::Option::boolean("streaming",
                             "Start without an index, and shuffle a few shards at a time. Default: "
                             "for at least 128 MiB in at least 8 shards");
}

rt::Option shuffle_shards_option() {
  return rt::Option::integer("shuffle_shards",
                             "The shards that streaming reads and shuffles together")
      .defaults_to("16")
      .at_least(1)
      .at_most(1024);
}

bool should_stream(const rt::Options& options, rt::Streaming request, const Candidate& data) {
  const std::optional<bool> asked = options.find<bool>("streaming");
  if (!request || asked == false) return false;
  std::string obstacle = data.obstacle;
  if (obstacle.empty() && !data.knows_sizes && (*request & RT_NEEDS_SHARD_SIZES) != 0)
    obstacle = "train.epochs needs the number of samples, which only an index of this data has";
  if (asked && !obstacle.empty()) options.refuse("streaming", obstacle, "; remove this key");
  if (!obstacle.empty()) return false;
  if (asked || (*request & RT_PREFER_STREAMING) != 0) return true;
  return (*request & RT_PREFER_INDEX) == 0 && total_size(data.files) >= kLeastStreamedBytes &&
         data.count_shards() >= kFewestStreamedShards;
}

int64_t size_of(const files::Path& file) {
  const auto status = files::status_of(file);
  return status ? status->st_size : 0;
}

int64_t shard_bytes_for(const std::vector<files::Path>& files) {
  constexpr int64_t kLeastBytes = 8 << 20, kMostCuts = 4096;
  return std::max(kLeastBytes, total_size(files) / kMostCuts);
}

FileShards::FileShards(const rt::Options& options, std::vector<files::Path> paths,
                       int64_t shard_count, files::Hash settings) {
  files = std::move(paths);
  count = shard_count;
  shuffled_count = options.get<int64_t>("shuffle_shards");
  settings.add(shard_count);
  std::map<std::pair<dev_t, ino_t>, const files::Path*> seen;
  for (const files::Path& path : files) {
    const auto status = files::status_of(path);
    if (!status) rt::refuse(path.string(), " does not exist");
    if (const auto [first, is_new] = seen.try_emplace({status->st_dev, status->st_ino}, &path);
        !is_new)
      files::refuse_as_listed_twice(path, *first->second);
    settings.add(sizes_.emplace_back(status->st_size));
  }
  for (const int64_t index : files::evenly_spaced(std::ssize(files), kHashedFiles))
    settings.add_ends_of(files::InputFile(files[index]), 0, sizes_[index]);
  hash = settings.value();
}

int64_t FileShards::per_chunk(int64_t window) const {
  return std::max<int64_t>(1, window / std::min(count, shuffled_count));
}

void FileShards::check_unchanged(size_t file) const {
  if (size_of(files.at(file)) != sizes_.at(file))
    rt::fail(files[file].string(), " was changed or deleted while this job used it; restore it");
}

}  // namespace rt::records
