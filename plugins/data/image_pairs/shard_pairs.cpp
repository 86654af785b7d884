#include <runtime/kit/images.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/shards/streaming.hpp>

#include "pairs.h"

namespace image_pairs {
namespace {

rt::shards::Parts parts_of(const rt::Options& options, const char* key) {
  auto parts = options.get<rt::shards::Parts>(key);
  if (parts.empty()) options.refuse(key, "got an empty list, expected a suffix such as \"png\"");
  for (std::string& part : parts)
    part = rt::files::lower_case(part.substr(part.starts_with('.') ? 1 : 0));
  return parts;
}

// Says which members of a sample to read.
struct Members {
  explicit Members(const Request& request)
      : image(parts_of(request.options, "image_member")),
        control(request.needs.control ? parts_of(request.options, "control_member")
                                      : rt::shards::Parts()),
        caption(request.needs.caption ? parts_of(request.options, "caption_member")
                                      : rt::shards::Parts()) {}

  std::vector<rt::shards::Parts> required() const {
    std::vector<rt::shards::Parts> all{image, control, caption};
    std::erase(all, rt::shards::Parts());
    return all;
  }

  Pair read(const rt::shards::Entry& entry) const {
    const auto member = [&](const char* role, const rt::shards::Parts& parts, int64_t max_bytes) {
      return Blob{rt::text(entry.name(), ": its ", role),
                  parts.empty() ? "" : entry.read(parts, max_bytes)};
    };
    return {entry.name(), member("image", image, rt::images::kMaxFileBytes),
            member("control", control, rt::images::kMaxFileBytes),
            member("caption", caption, kMaxCaptionBytes)};
  }

  rt::shards::Parts image, control, caption;  // empty if not needed
};

class ShardPairs : public IndexedPairs {
 public:
  ShardPairs(const Request& request, std::vector<rt::shards::Shard> shards)
      : members_(request), samples_(request.options, std::move(shards), members_.required()) {}

  int64_t size() const override { return samples_.size(); }
  uint64_t contents_hash() const override { return samples_.contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const override {
    return samples_.sample_files();
  }
  Pair read(int64_t index) const override { return members_.read(samples_[index]); }

 private:
  Members members_;
  rt::shards::Samples samples_;
};

class StreamedTars : public rt::records::FileShards {
 public:
  StreamedTars(const Request& request, std::vector<rt::shards::Shard> shards,
               const std::vector<rt::files::Path>& paths, rt::files::Hash settings)
      : FileShards(request.options, paths, std::ssize(paths), settings),
        members_(request),
        shards_(std::move(shards)),
        decode_(request.decode) {}

  std::unique_ptr<rt::ShardReader> open(int64_t shard, int64_t start) const override {
    check_unchanged(shard);
    const auto reader =
        std::make_shared<rt::shards::EntryReader>(shards_.at(shard), members_.required(), start);
    return rt::reader_of([=, this] {
      auto [entries, next] = reader->next(per_chunk(kWindowBytes), per_chunk(kWindowSamples));
      return rt::ShardReader::Next{
          decode_(std::make_unique<ListedPairs<rt::shards::Entry>>(
              std::move(entries), std::bind_front(&Members::read, &members_))),
          next};
    });
  }

 private:
  Members members_;
  std::vector<rt::shards::Shard> shards_;
  Decode decode_;
};

}  // namespace

OpenedPairs open_shards(const Request& request, std::vector<rt::shards::Shard> shards) {
  std::vector<rt::files::Path> paths;
  rt::files::Hash settings;
  for (const rt::shards::Shard& shard : shards) {
    paths.push_back(shard.path);
    settings.add(rt::records::to_msgpack(shard.excluded_keys));
  }
  if (!rt::records::should_stream(
          request.options, request.streaming,
          {paths, "", /*knows_sizes=*/false, [&] { return std::ssize(paths); }}))
    return {.indexed = std::make_unique<ShardPairs>(request, std::move(shards))};
  return {.streamed = std::make_unique<StreamedTars>(request, std::move(shards), paths, settings)};
}

}  // namespace image_pairs
