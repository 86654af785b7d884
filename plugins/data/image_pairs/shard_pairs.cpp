#include <runtime/kit/images.hpp>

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

class ShardPairs : public Pairs {
 public:
  ShardPairs(const rt::Options& options, std::vector<rt::shards::Shard> shards, RequiredParts needs)
      : image_(parts_of(options, "image_member")),
        control_(needs.control ? parts_of(options, "control_member") : rt::shards::Parts()),
        caption_(needs.caption ? parts_of(options, "caption_member") : rt::shards::Parts()),
        samples_(options, std::move(shards), required()) {}

  int64_t size() const override { return samples_.size(); }
  uint64_t contents_hash() const override { return samples_.contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const override {
    return samples_.sample_files();
  }

  Pair read(int64_t index) const override {
    const rt::shards::Entry entry = samples_[index];
    const auto member = [&](const char* role, const rt::shards::Parts& parts, int64_t max_bytes) {
      return Blob{rt::text(entry.name(), ": its ", role),
                  parts.empty() ? "" : entry.read(parts, max_bytes)};
    };
    return {entry.name(), member("image", image_, rt::images::kMaxFileBytes),
            member("control", control_, rt::images::kMaxFileBytes),
            member("caption", caption_, kMaxCaptionBytes)};
  }

 private:
  std::vector<rt::shards::Parts> required() const {
    std::vector<rt::shards::Parts> all{image_, control_, caption_};
    std::erase(all, rt::shards::Parts());
    return all;
  }

  rt::shards::Parts image_, control_, caption_;  // empty if not needed
  rt::shards::Samples samples_;
};

}  // namespace

std::unique_ptr<Pairs> open_shards(const rt::Options& options,
                                   std::vector<rt::shards::Shard> shards, RequiredParts needs) {
  return std::make_unique<ShardPairs>(options, std::move(shards), needs);
}

}  // namespace image_pairs
