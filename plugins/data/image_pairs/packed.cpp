#include "pairs.h"
#include "pictures/pictures.h"

namespace image_pairs {
namespace {

shards::Parts parts_of(const rt::Options& options, const char* key) {
  auto parts = options.get<shards::Parts>(key);
  if (parts.empty()) options.refuse(key, "got an empty list, expected an ending such as \"png\"");
  for (std::string& part : parts)
    part = files::lower_case(part.substr(part.starts_with('.') ? 1 : 0));
  return parts;
}

class Packed : public Pairs {
 public:
  Packed(const rt::Options& options, std::vector<shards::Shard> shards, Needs needs)
      : image_(parts_of(options, "image_member")),
        control_(needs.control ? parts_of(options, "control_member") : shards::Parts()),
        caption_(needs.caption ? parts_of(options, "caption_member") : shards::Parts()),
        samples_(options, std::move(shards), required()) {}

  int64_t size() const override { return samples_.size(); }
  uint64_t contents_hash() const override { return samples_.contents_hash(); }
  const std::vector<files::Path>& sample_files() const override { return samples_.sample_files(); }

  Pair read(int64_t index) const override {
    const shards::Entry entry = samples_[index];
    const auto member = [&](const char* role, const shards::Parts& parts, int64_t max_bytes) {
      return Stored{rt::text(entry.name(), ": its ", role),
                    parts.empty() ? "" : entry.read(parts, max_bytes)};
    };
    return {entry.name(), member("image", image_, pictures::kMaxFileBytes),
            member("control", control_, pictures::kMaxFileBytes),
            member("caption", caption_, kMaxCaptionBytes)};
  }

 private:
  std::vector<shards::Parts> required() const {
    std::vector<shards::Parts> all{image_, control_, caption_};
    std::erase(all, shards::Parts());
    return all;
  }

  shards::Parts image_, control_, caption_;  // empty if not needed
  shards::Samples samples_;
};

}  // namespace

std::unique_ptr<Pairs> open_shards(const rt::Options& options, std::vector<shards::Shard> shards,
                                   Needs needs) {
  return std::make_unique<Packed>(options, std::move(shards), needs);
}

}  // namespace image_pairs
