#include <algorithm>
#include <cmath>

#include <runtime/dataset.hpp>
#include <runtime/kit/captions.hpp>
#include <runtime/kit/images.hpp>
#include <runtime/kit/records/damage.hpp>
#include <runtime/kit/records/json.hpp>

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

rt::files::Path list_in(const rt::Options& options, const rt::files::Path& folder,
                        const std::vector<std::string>& fields) {
  std::vector<std::string> suffixes{".jsonl", ".ndjson"};
  if (rt::files::in_folder(folder, suffixes).empty())
    suffixes.emplace_back(rt::files::is_file(folder / "prompt.json") ? "prompt.json" : ".json");
  const std::vector<rt::files::Path> lists = rt::files::all_in_folder(
      folder, suffixes,
      [&](const rt::files::Path& file) { return rt::records::may_hold_records(file, fields); });
  if (lists.size() == 1) return lists[0];
  options.refuse("path", folder.string(), " has no .tar shards, no Parquet files and ",
                 lists.size(), " JSON-lines files; name the shards or the file that is meant");
}

OpenedPairs open_pairs(const Request& request) {
  const rt::Options& options = request.options;
  const auto fields = options.get<std::vector<std::string>>("image_column");
  std::vector<rt::shards::Shard> shards;
  std::vector<rt::files::Path> lists;
  std::vector<rt::files::Path> paths = rt::files::expand_paths(options);
  const std::vector<rt::files::Path> parquet_files = tables::take_files(options, paths, fields);
  for (const rt::files::Path& path : paths) {
    const std::vector<rt::shards::Shard> found = rt::shards::find(options, path, fields);
    shards.insert(shards.end(), found.begin(), found.end());
    if (found.empty())
      lists.push_back(rt::files::is_folder(path) ? list_in(options, path, fields) : path);
  }
  if (lists.empty() && parquet_files.empty()) return open_shards(request, shards);
  if (shards.empty()) return open_records(request, lists, parquet_files);
  options.refuse("path", "it names both .tar shards and ",
                 (lists.empty() ? parquet_files : lists)[0].string(), "; name one kind");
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
      "Images with control images and captions, from tar shards, JSON lines or Parquet";

  static std::vector<Option> options() {
    const auto names = [](const char* key, const char* help, const char* defaults) {
      return Option::string(key, help).list().defaults_to(defaults);
    };
    return {
        rt::files::path_option(),
        rt::shards::split_option(),
        Option::integer("resolution",
                        "Images are resized and cropped to this side length, or to [height, width]")
            .list()
            .defaults_to("[512]")
            .at_least(1)
            .at_most(1 << 13),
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
    };
  }

  ImagePairs(const rt::Options& options, const rt::Blueprint& model, rt::Streaming streaming = {})
      : max_pixels_(options.get<int64_t>("max_pixels")),
        may_skip_(options.get<int64_t>("max_skipped") > 0),
        takes_control_(model.field("control") != nullptr) {
    const rt_field* image = model.field("image");
    if (image == nullptr) {
      options.refuse("plugin",
                     "image_pairs needs a model that takes images; name a whole pipeline in "
                     "model.from, or its VAE in model.vae_from, and leave model.encoders on");
    }
    std::tie(height_, width_) = resolution_of(options, model);
    length_ = model.extra_tokens() + rt::tokens_of(*image, 3 * height_ * width_);
    add_caption_field(model, "t5_ids", rt::tokenizers::open_t5);
    add_caption_field(model, "clip_ids", rt::tokenizers::open_clip);
    if (model.property("needs_prompt") && captions_.empty()) {
      options.refuse("plugin",
                     "the model has no text encoders for the captions; name them in "
                     "model.t5_from and model.clip_from, or set model.fixed_prompt=true");
    }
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
    const auto [height, width] = resolution_of(options, model);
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

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    fill(*pairs_.indexed, index, sample);
  }

 private:
  struct PairChunk : rt::Chunk {
    PairChunk(const ImagePairs& dataset, std::unique_ptr<Pairs> pairs)
        : dataset(dataset), pairs(std::move(pairs)) {}

    int64_t size() const override { return pairs->size(); }
    int64_t length(int64_t /*index*/) const override { return dataset.length_; }
    void read(int64_t index, const rt::RandomKey& /*key*/,
              const rt::Sample& sample) const override {
      dataset.fill(*pairs, index, sample);
    }

    const ImagePairs& dataset;
    std::unique_ptr<Pairs> pairs;
  };

  void fill(const Pairs& pairs, int64_t index, const rt::Sample& sample) const {
    try {
      const Loaded loaded = load(pairs.read(index));
      sample.set_name(loaded.name);
      for (const auto& [field, image] : loaded.images)
        sample.set(field, rt::as_array(rt::images::to_planes(image), {3, height_, width_}));
      for (const auto& [field, tokenize, length] : captions_)
        sample.set(field, tokenize(loaded.caption, length));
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
    const auto add = [&](const char* field, const Blob& stored) {
      const rt::images::Image whole = rt::images::decode(stored.bytes, stored.name, max_pixels_);
      loaded.images.emplace_back(field, fitted(whole, stored.name));
      return rt::images::Size{whole.width, whole.height};
    };
    const rt::images::Size size = add("image", pair.image);
    if (takes_control_) check_same_shape(pair, size, add("control", pair.control));
    return loaded;
  }

  // Returns the height and the width.
  static std::pair<int64_t, int64_t> resolution_of(const rt::Options& options,
                                                   const rt::Blueprint& model) {
    const int64_t multiple = std::stoll(model.property("image_multiple").value_or("1"));
    const auto sides = options.get<std::vector<int64_t>>("resolution");
    if (sides.empty() || sides.size() > 2)
      options.refuse("resolution", "got ", sides.size(),
                     " numbers, expected a side or [height, width]");
    for (const int64_t side : sides) {
      if (side % multiple != 0)
        options.refuse("resolution", "got ", side, ", but the model needs a multiple of ",
                       multiple);
    }
    return {sides.front(), sides.back()};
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

  // Matches torchvision's Resize and CenterCrop: the long side rounds down, and the margin rounds
  // to even.
  rt::images::Image fitted(const rt::images::Image& whole, const std::string& name) const {
    const int64_t width = std::max(width_, height_ * whole.width / whole.height);
    const int64_t height = std::max(height_, width_ * whole.height / whole.width);
    check_scaled_size(whole, {width, height}, name);
    const auto margin = [](int64_t spare) { return std::lrint(static_cast<double>(spare) / 2); };
    return rt::images::crop(rt::images::resize(whole, width, height, rt::images::Filter::kLanczos),
                            margin(width - width_), margin(height - height_), width_, height_);
  }

  int64_t max_pixels_;
  bool may_skip_, takes_control_;
  int64_t height_ = 0, width_ = 0, length_ = 0;
  std::vector<CaptionField> captions_;
  OpenedPairs pairs_;
};

}  // namespace
}  // namespace image_pairs

RT_DATASET_PLUGIN(image_pairs::ImagePairs)
