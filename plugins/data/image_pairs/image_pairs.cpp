#include <algorithm>
#include <cmath>

#include <runtime/dataset.hpp>
#include <runtime/kit/captions.hpp>
#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/images.hpp>
#include <runtime/kit/records/damage.hpp>
#include <runtime/kit/records/json.hpp>

#include "framing.h"
#include "pairs.h"
#include "tables/splits.h"

namespace image_pairs {
namespace {

using rt::Option;

// A field of the model that takes the caption's token ids.
struct CaptionField {
  const char* name;
  rt::tokenizers::CaptionTokenizer tokenize;
  int64_t length;
};

// Returns nothing for a folder of images that no file lists.
std::optional<rt::files::Path> list_in(const rt::Options& options, const rt::files::Path& folder,
                                       const std::vector<std::string>& fields) {
  const auto may_be_list = [&](const rt::files::Path& file) {
    return rt::records::may_hold_records(file, fields);
  };
  std::vector<std::string> suffixes{".jsonl", ".ndjson"};
  if (rt::files::in_folder(folder, suffixes).empty()) {
    suffixes.emplace_back(rt::files::is_file(folder / "prompt.json") ? "prompt.json" : ".json");
    if (!rt::files::in_folder(folder, rt::images::kExtensions).empty() &&
        std::ranges::none_of(rt::files::in_folder(folder, suffixes), may_be_list))
      return std::nullopt;
  }
  const std::vector<rt::files::Path> lists =
      rt::files::all_in_folder(folder, suffixes, may_be_list);
  if (lists.size() == 1) return lists[0];
  options.refuse("path", folder.string(), " has no images, no .tar shards, no Parquet files and ",
                 lists.size(),
                 " JSON-lines files; name the folder, the shards or the file that is meant");
}

// Other trainers cache latents beside the images, and editors leave backups.
bool may_be_image(const rt::files::Path& file) {
  return !rt::files::is_metadata_file(file) &&
         !rt::files::has_suffix(file, {".npz", ".safetensors", ".bak", "~"});
}

OpenedPairs open_pairs(const Request& request) {
  const rt::Options& options = request.options;
  const auto fields = options.get<std::vector<std::string>>("image_column");
  std::vector<rt::shards::Shard> shards;
  std::vector<rt::files::Path> lists, images;
  std::vector<rt::files::Path> paths = rt::files::expand_paths(options);
  const auto is_image = [](const rt::files::Path& path) {
    return rt::files::has_suffix(path, rt::images::kExtensions);
  };
  std::ranges::copy_if(paths, std::back_inserter(images), is_image);
  std::erase_if(paths, is_image);
  const std::vector<rt::files::Path> parquet_files = tables::take_files(options, paths, fields);
  for (const rt::files::Path& path : paths) {
    const std::vector<rt::shards::Shard> found = rt::shards::find(options, path, fields);
    shards.insert(shards.end(), found.begin(), found.end());
    if (!found.empty()) continue;
    if (const auto list = rt::files::is_folder(path) ? list_in(options, path, fields) : path) {
      lists.push_back(*list);
    } else {
      std::ranges::copy(rt::files::all_in_folder(path, rt::images::kExtensions, may_be_image),
                        std::back_inserter(images));
    }
  }
  const bool has_records = !lists.empty() || !parquet_files.empty();
  const auto other = [&] {
    return (!has_records ? shards[0].path : lists.empty() ? parquet_files[0] : lists[0]).string();
  };
  if (!images.empty() && (has_records || !shards.empty()))
    options.refuse("path", "it names both image files and ", other(), "; name one kind");
  if (!images.empty()) return open_images(request, images);
  if (options.has("default_caption"))
    options.refuse("default_caption",
                   "it applies only to image files with no .txt file; remove it");
  if (!has_records) return open_shards(request, shards);
  if (shards.empty()) return open_records(request, lists, parquet_files);
  options.refuse("path", "it names both .tar shards and ", other(), "; name one kind");
}

// The two images get the same resize and crop only if their aspect ratios match, up to a pixel.
void check_same_shape(const Pair& pair, rt::images::Size image, rt::images::Size control) {
  if (std::abs(image.width * control.height - image.height * control.width) <=
      std::max({image.width, image.height, control.width, control.height}))
    return;
  rt::refuse(pair.image.name, " has ", image.width, " x ", image.height,
             " pixels and its control has ", control.width, " x ", control.height,
             ", after any EXIF rotation, so they do not line up; give both one aspect ratio");
}

class ImagePairs {
 public:
  static constexpr const char* name = "image_pairs";
  static constexpr const char* summary =
      "Images with captions and control images, from folders, tar shards, JSON lines or Parquet";

  static std::vector<Option> options() {
    const auto names = [](const char* key, const char* help, const char* defaults) {
      return Option::string(key, help).list().defaults_to(defaults);
    };
    std::vector<Option> all{rt::files::path_option(), rt::shards::split_option()};
    std::ranges::copy(Framing::options(), std::back_inserter(all));
    all.insert(
        all.end(),
        {
            Option::boolean("random_flip",
                            "Mirror half of the images, and their controls, in training")
                .training_only()
                .defaults_to("false"),
            Option::real("caption_dropout",
                         "The probability that training replaces a caption by an empty one")
                .training_only()
                .defaults_to("0")
                .at_least(0)
                .at_most(1),
            Option::string("default_caption",
                           "For image files: the caption of those with no .txt file"),
            names("image_member", "For shards: the target image's suffix", "['jpg', 'jpeg']"),
            names("control_member", "For shards: the control image's suffix", "['png']"),
            names("caption_member", "For shards: the caption's suffix", "['txt']"),
            names("image_column", "For JSON lines and Parquet: the target image's field",
                  "['image', 'target', 'file_name']"),
            names("control_column", "For JSON lines and Parquet: the control image's field",
                  "['conditioning_image', 'source']"),
            names("caption_column", "For JSON lines and Parquet: the caption's field",
                  "['text', 'prompt']"),
            rt::images::max_pixels_option(),
            rt::records::streaming_option(),
            rt::records::shuffle_shards_option(),
            rt::records::cache_option(),
        });
    return all;
  }

  ImagePairs(const rt::Options& options, const rt::Blueprint& model, rt::Streaming streaming = {})
      : framing_(options, model),
        max_pixels_(options.get<int64_t>("max_pixels")),
        may_skip_(options.get<int64_t>("max_skipped") > 0),
        takes_control_(model.field("control") != nullptr),
        random_flip_(options.get<bool>("random_flip")),
        caption_dropout_(options.get<double>("caption_dropout")) {
    const rt_field* image = model.field("image");
    if (image == nullptr) {
      options.refuse("plugin",
                     "image_pairs needs a model that takes images; name a whole pipeline in "
                     "model.from, or its VAE in model.vae_from, and leave model.encoders on");
    }
    const auto [width, height] = framing_.resolution();
    length_ = model.extra_tokens() + rt::tokens_of(*image, 3 * height * width);
    add_caption_field(model, "t5_ids", rt::tokenizers::open_t5);
    add_caption_field(model, "clip_ids", rt::tokenizers::open_clip);
    if (model.property("needs_prompt") && captions_.empty()) {
      options.refuse("plugin",
                     "the model has no text encoders for the captions; name them in "
                     "model.t5_from and model.clip_from, or set model.fixed_prompt=true");
    }
    check_augmentation(options, model);
    const auto decode = [this](std::unique_ptr<Pairs> pairs) {
      return std::make_unique<PairChunk>(*this, std::move(pairs));
    };
    pairs_ = open_pairs({options, {takes_control_, !captions_.empty()}, streaming, decode});
  }

  static void stand_in(const rt::Options& options, const rt::Blueprint& model,
                       const rt::Sample& sample) {
    if (model.field("image") == nullptr) {
      rt::warn(
          "the model names no encoders, so data.resolution does not count; give the size of the "
          "latents with --shape");
      return;
    }
    const auto [width, height] = Framing(options, model).resolution();
    for (const char* field : {"image", "control"}) {
      if (model.field(field) != nullptr) sample.set_zeros(field, {3, height, width});
    }
    for (const char* field : {"t5_ids", "clip_ids"}) {
      if (const auto length = caption_length(model, field)) sample.set_zeros(field, {*length});
    }
  }

  const rt::Shards* shards() const { return pairs_.streamed.get(); }
  int64_t size() const { return pairs_.indexed->size(); }
  int64_t length(int64_t /*index*/) const { return length_; }
  uint64_t contents_hash() const { return pairs_.indexed->contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const {
    return pairs_.indexed->sample_files();
  }

  void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const {
    fill(*pairs_.indexed, index, key, sample);
  }

 private:
  struct PairChunk : rt::Chunk {
    PairChunk(const ImagePairs& dataset, std::unique_ptr<Pairs> pairs)
        : dataset(dataset), pairs(std::move(pairs)) {}

    int64_t size() const override { return pairs->size(); }
    int64_t length(int64_t /*index*/) const override { return dataset.length_; }
    void read(int64_t index, const rt::RandomKey& key, const rt::Sample& sample) const override {
      dataset.fill(*pairs, index, key, sample);
    }

    const ImagePairs& dataset;
    std::unique_ptr<Pairs> pairs;
  };

  void fill(const Pairs& pairs, int64_t index, const rt::RandomKey& key,
            const rt::Sample& sample) const {
    const bool is_flipped = random_flip_ && key.uniform("flip", 1)[0] < 0.5;
    const bool drops_caption = key.uniform("caption", 1)[0] < caption_dropout_;
    try {
      const Loaded loaded = load(pairs.read(index));
      sample.set_name(loaded.name);
      for (const auto& [field, image] : loaded.images) {
        sample.set(field, rt::as_array(is_flipped ? to_planes(mirror(image)) : to_planes(image),
                                       {3, image.height, image.width}));
      }
      for (const auto& [field, tokenize, length] : captions_)
        sample.set(field, tokenize(drops_caption ? "" : loaded.caption, length));
    } catch (const rt::Error& error) {
      rt::records::rethrow_read_error(error, may_skip_, pairs.size(), [&](int64_t other) {
        return !load(pairs.read(other)).images.empty();
      });
    }
  }

  struct Loaded {
    std::string name, caption;
    std::vector<std::pair<const char*, rt::images::Image>> images{};  // by field
  };

  Loaded load(const Pair& pair) const {
    Loaded loaded{pair.name, rt::tokenizers::checked_text(pair.caption.bytes, pair.caption.name)};
    std::optional<rt::images::Size> bucket;  // The control gets the image's.
    const auto add = [&](const char* field, const Blob& stored) {
      const rt::images::Image whole = rt::images::decode(stored.bytes, stored.name, max_pixels_);
      const rt::images::Size size{whole.width, whole.height};
      if (!bucket) bucket = framing_.size_for(size);
      loaded.images.emplace_back(field, fitted(whole, *bucket, stored.name));
      return size;
    };
    const rt::images::Size size = add("image", pair.image);
    if (takes_control_) check_same_shape(pair, size, add("control", pair.control));
    return loaded;
  }

  void check_augmentation(const rt::Options& options, const rt::Blueprint& model) const {
    if (caption_dropout_ > 0 && captions_.empty())
      options.refuse("caption_dropout", "the model takes no captions; remove this key");
    if (model.property(RT_PROPERTY_TASK) != "prepare" || (!random_flip_ && caption_dropout_ == 0))
      return;
    options.refuse(random_flip_ ? "random_flip" : "caption_dropout",
                   "`runtime prepare` encodes each sample once, so every epoch would get the same "
                   "choice; set data.random_flip=false and data.caption_dropout=0");
  }

  static std::optional<int64_t> caption_length(const rt::Blueprint& model, const char* field) {
    const auto length = model.property(rt::text(field, ".length").c_str());
    return length ? std::optional(std::stoll(*length)) : std::nullopt;
  }

  // The model's properties FIELD.tokenizer and FIELD.length give a folder and the padded length.
  void add_caption_field(const rt::Blueprint& model, const char* field,
                         rt::tokenizers::CaptionTokenizer (*open)(const rt::files::Path&)) {
    const auto folder = model.property(rt::text(field, ".tokenizer").c_str());
    if (!folder) return;
    const int64_t length = caption_length(model, field).value_or(0);
    captions_.push_back({field, open(*folder), length});
    length_ += rt::tokens_of(*model.field(field), length);
  }

  Framing framing_;
  int64_t max_pixels_;
  bool may_skip_, takes_control_, random_flip_;
  double caption_dropout_;
  int64_t length_ = 0;  // A bucket may have a few tokens less.
  std::vector<CaptionField> captions_;
  OpenedPairs pairs_;
};

}  // namespace
}  // namespace image_pairs

RT_DATASET_PLUGIN(image_pairs::ImagePairs)
