#include <runtime/kit/records/damage.hpp>

#include "index.h"
#include "streaming.h"

namespace conversations {
namespace {

using rt::Option;

constexpr const char* kDefaultMaxLength = "4096";

// Truncation loses data, so the config must ask for it.
bool may_truncate(const rt::Options& options, bool keeps_answers) {
  const bool is_chosen = rt::text(options.get<int64_t>("max_length")) != kDefaultMaxLength;
  return options.find<bool>("truncate").value_or(is_chosen && keeps_answers);
}

void check_streamed(const rt::Options& options, const Inspected& inspected) {
  if (!inspected.sequence.is_truncated || may_truncate(options, inspected.has_answer())) return;
  options.refuse("max_length", inspected.indexed.name, " has ", inspected.whole_length, " tokens",
                 inspected.has_answer() ? "" : ", and no answer within data.max_length",
                 ". Raise it, or set data.truncate=true");
}

std::vector<rt::chat::Clip> clips_of(const Indexed& indexed) {
  std::vector<rt::chat::Clip> clips;
  for (const auto& [files, clip] : indexed.media.videos)
    clips.emplace_back(clip).video.files.assign(files.begin(), files.end());
  return clips;
}

void check_truncation(const rt::Options& options, const Totals& totals, int64_t size) {
  const auto max_length = options.get<int64_t>("max_length");
  const std::string report = rt::text("of ", size, " conversations, ", totals.cut,
                                      " are longer than data.max_length = ", max_length, ", and ",
                                      totals.unanswered, " have no answer within that length");
  if (totals.cut > 0 && totals.unanswered + totals.damaged == size)
    options.refuse("max_length", report, ", so there is nothing to learn from. The longest has ",
                   totals.longest, " tokens");
  if (totals.cut > 0 && !may_truncate(options, totals.unanswered == 0)) {
    options.refuse("max_length", report, ". One is ",
                   totals.unanswered > 0 ? totals.first_unanswered : totals.first_cut,
                   ". Raise it to ", totals.longest, ", or set data.truncate=true");
  }
  if (totals.cut > 0) rt::log(report);
}

class Conversations {
 public:
  static constexpr const char* name = "conversations";
  static constexpr const char* summary =
      "Chats, with images and videos or without, from JSON, Parquet or tar shards";

  static std::vector<Option> options() {
    constexpr rt::video::Limits limits;
    static const std::string max_frames = std::to_string(limits.max_frames),
                             max_seconds = std::to_string(static_cast<int64_t>(limits.max_seconds));
    return {
        rt::files::path_option(),
        rt::shards::split_option(),
        Option::path("image_folder",
                     "The folder that image and video paths are relative to. Default: that of the "
                     "records' file"),
        Option::integer("max_length",
                        "The maximum tokens per sample, including those of images and videos")
            .defaults_to(kDefaultMaxLength)
            .at_least(2)
            .at_most(1 << 24),
        Option::boolean("truncate",
                        "Truncate longer samples, even if no answer is left. Default: only if "
                        "max_length is not 4096 and every sample keeps part of an answer")
            .keeps_results(),
        Option::boolean(
            "drop_reasoning",
            "Drop reasoning_content and similar fields, and let the template cut at </think>")
            .defaults_to("false"),
        rt::images::max_pixels_option(),
        Option::integer("max_video_frames", "A video file with more frames counts as damaged")
            .defaults_to(max_frames.c_str())
            .at_least(1)
            .at_most(1 << 24),
        Option::integer("max_video_seconds", "A longer video file counts as damaged")
            .defaults_to(max_seconds.c_str())
            .at_least(1),
        rt::records::streaming_option(),
        rt::records::shuffle_shards_option(),
        rt::records::cache_option(),
    };
  }

  Conversations(const rt::Options& options, const rt::Blueprint& model,
                rt::Streaming streaming = {})
      : processor_(model),
        max_length_(options.get<int64_t>("max_length")),
        max_pixels_(options.get<int64_t>("max_pixels")),
        video_limits_(video_limits(options)),
        may_skip_(options.get<int64_t>("max_skipped") > 0) {
    const Sources sources(options);
    shards_ =
        open_stream(sources, model, processor_, streaming, std::bind_front(check_streamed, options),
                    std::bind_front(&Conversations::fill, this));
    if (shards_) return;
    const Totals totals = index_.emplace(sources, model, processor_).totals();
    if (size() == 0) options.refuse("path", "every record is marked as not to be trained on");
    if (totals.left_out > 0)
      rt::log("leaving out ", totals.left_out, " records that are marked as not to be trained on");
    check_truncation(options, totals, size());
  }

  // The sample is one square image followed by answer tokens. An image of free size takes at most
  // half of it.
  static void stand_in(const rt::Options& options, const rt::Blueprint& model,
                       const rt::Sample& sample) {
    std::vector<int64_t> ids(options.get<int64_t>("max_length")), labels = ids;
    const auto settings = model.property(rt::chat::kSettingsProperty);
    const rt::chat::ImageSettings images =
        settings ? nlohmann::json::parse(*settings).get<rt::chat::Settings>().images
                 : rt::chat::ImageSettings();
    const bool is_flat = images.fit == "area";
    int64_t cells = (is_flat ? std::lround(std::sqrt(images.max_pixels)) : images.side) /
                    images.cell_size();  // per side
    while ((is_flat || images.fit == "free") && 2 * cells * cells > std::ssize(ids)) --cells;
    if (const int64_t rows = images.extra_tokens + cells * cells;
        cells > 0 && rows < std::ssize(ids)) {
      const int64_t side = cells * images.cell_size(), patches = cells * images.merge_size;
      std::fill_n(ids.begin(), rows, images.token_id);
      std::fill_n(labels.begin(), rows, RT_IGNORED_LABEL);
      if (is_flat) {
        sample.set_zeros("pixel_values", {patches * patches, images.patch_values()});
        sample.set("image_grid_thw",
                   rt::as_array(std::vector<int64_t>{1, patches, patches}, {1, 3}));
      } else {
        sample.set_zeros("pixel_values", {1, 3, side, side});
        sample.set("image_sizes", rt::as_array(std::vector{side, side}, {1, 2}));
      }
    } else if (!settings && model.field("pixel_values") != nullptr) {
      rt::warn("the model has no tokenizer.json, so the plan has no image; set model.tokenizer");
    }
    sample.set("input_ids", ids);
    sample.set("labels", labels);
  }

  const rt::Shards* shards() const { return shards_.get(); }
  int64_t size() const { return index_->size(); }
  uint64_t contents_hash() const { return index_->contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return index_->sample_files(); }
  int64_t length(int64_t index) const { return index_->length(index); }

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    fill(index, size(), [&](int64_t other) { return (*index_)[other]; }, sample);
  }

 private:
  void fill(int64_t index, int64_t size, const std::function<Indexed(int64_t)>& at,
            const rt::Sample& sample) const {
    const Indexed indexed = at(index);
    sample.set_name(indexed.name);
    try {
      if (!indexed.damage.empty()) rt::refuse(indexed.damage);
      try {
        processor_.fill(sample, indexed.encoded, images_of(indexed), clips_of(indexed),
                        video_limits_, max_length_);
      } catch (const rt::Error& error) {
        throw rt::Error(error.code(), rt::text(indexed.name, ": ", error.what()));
      }
    } catch (const rt::Error& error) {
      rt::records::rethrow_read_error(error, may_skip_, size, [&](int64_t other) {
        const Indexed known = at(other);
        const rt::chat::VideoSettings& videos = processor_.settings.videos;
        rt::chat::Patches patches(videos.frames);
        for (const rt::chat::Clip& clip : clips_of(known))
          clip.decode(videos, video_limits_, patches);
        return !images_of(known).empty() || !patches.values.empty();
      });
    }
  }

  std::vector<rt::images::Image> images_of(const Indexed& indexed) const {
    std::vector<rt::images::Image> decoded;
    for (const MediaFile& file : indexed.media.images)
      decoded.push_back(
          rt::images::decode(rt::chat::read_image_file(file), file.name, max_pixels_));
    return decoded;
  }

  rt::chat::Processor processor_;
  int64_t max_length_, max_pixels_;
  rt::video::Limits video_limits_;
  bool may_skip_;
  std::optional<Index> index_;
  std::unique_ptr<rt::Shards> shards_;
};

}  // namespace
}  // namespace conversations

RT_DATASET_PLUGIN(conversations::Conversations)
