// Reads image files, each with its caption in a .txt file of the same name.
#include <map>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/images.hpp>
#include <runtime/kit/records/skip_budget.hpp>
#include <runtime/kit/tokenizers/text.hpp>

#include "pairs.h"

namespace image_pairs {
namespace {

using rt::files::Path;

class FolderPairs : public IndexedPairs {
 public:
  FolderPairs(const Request& request, std::vector<Path> images)
      : images_(std::move(images)),
        default_caption_(request.options.find<std::string>("default_caption")),
        needs_caption_(request.needs.caption) {
    std::map<Path, Path> listed;
    for (const Path& image : images_) {
      const auto [first, is_new] = listed.try_emplace(image.lexically_normal(), image);
      if (!is_new) rt::files::refuse_as_listed_twice(image, first->second);
    }
    if (needs_caption_) find_captions(rt::records::SkipBudget(request.options));
  }

  int64_t size() const override { return std::ssize(images_); }
  const std::vector<Path>& sample_files() const override { return images_; }

  // Every name and size counts, but only some samples are read.
  uint64_t contents_hash() const override {
    constexpr int64_t kHashedImages = 64, kHashedCaptions = 4096;
    rt::files::Hash hash;
    for (const Path& image : images_)
      hash.add(image.filename().native()).add(rt::records::size_of(image));
    for (const int64_t index : rt::files::evenly_spaced(size(), kHashedImages))
      hash.add_bytes_of(images_[index]);
    for (const int64_t index : rt::files::evenly_spaced(std::ssize(captions_), kHashedCaptions)) {
      if (!captions_[index].empty()) hash.add_bytes_of(captions_[index]);
    }
    return hash.value();
  }

  Pair read(int64_t index) const override {
    const Path& image = images_[index];
    return {image,
            {image, rt::files::read(image, rt::images::kMaxFileBytes)},
            {},
            needs_caption_ ? caption_of(index) : Blob()};
  }

 private:
  static std::string missing_caption(const Path& image) {
    return rt::text(image.string(), " has no caption; write one in ", image.stem().string(),
                    ".txt, or set data.default_caption");
  }

  void find_captions(rt::records::SkipBudget skips) {
    std::map<Path, std::map<std::string, Path>> texts;  // by folder, and by name without .txt
    for (const Path& image : images_) {
      const auto [folder, is_new] = texts.try_emplace(image.parent_path());
      if (is_new) {
        for (const std::string& name : rt::files::names_in(folder->first)) {
          if (rt::files::has_suffix(name, {".txt"}))
            folder->second[Path(name).stem()] = folder->first / name;
        }
      }
      auto text = folder->second.find(image.filename());
      if (text == folder->second.end()) text = folder->second.find(image.stem());
      captions_.push_back(text != folder->second.end() ? text->second : Path());
      captions_.back().empty() && !default_caption_ ? skips.count_damaged(missing_caption(image))
                                                    : skips.count_valid();
    }
    skips.end_file();
  }

  // Editors end a file with a line break, which is no part of the caption.
  Blob caption_of(int64_t index) const {
    const Path& path = captions_[index];
    if (path.empty() && !default_caption_) rt::refuse(missing_caption(images_[index]));
    if (path.empty()) return {"data.default_caption", *default_caption_};
    return {path, std::string(rt::tokenizers::trim(rt::tokenizers::checked_text(
                      rt::files::read(path, kMaxCaptionBytes), path)))};
  }

  std::vector<Path> images_, captions_;  // A caption's path is empty if there is none.
  std::optional<std::string> default_caption_;
  bool needs_caption_;
};

}  // namespace

OpenedPairs open_images(const Request& request, std::vector<Path> images) {
  if (request.needs.control) {
    request.options.refuse(
        "path",
        "a folder of images has no control images; set model.train_base=true to train "
        "without them, or list the pairs in a JSON-lines file");
  }
  // This refuses data.streaming=true.
  rt::records::should_stream(request.options, request.streaming,
                             {images, "only tar and Parquet stream", /*knows_sizes=*/true, {}});
  return {.indexed = std::make_unique<FolderPairs>(request, std::move(images))};
}

}  // namespace image_pairs
