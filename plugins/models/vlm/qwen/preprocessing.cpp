#include "qwen/preprocessing.h"

#include "json_files.h"
#include "pixel_files.h"

namespace vlm {
namespace {

using keys::Json;
using rt::Option;
using rt::chat::ImageSettings;
using rt::chat::VideoSettings;

constexpr const char *kQwenImageProcessor = "Qwen2VLImageProcessor",
                     *kVideoProcessorFile = "video_preprocessor_config.json";

Option area(const char* name, const char* help) {
  return keys::size(name, help).at_most(1 << 30);
}

const keys::Table<VideoSettings>& sampling_table() {
  const auto frames = [](const char* name, const char* help) {
    return keys::size(name, help).at_most(1 << 16);
  };
  static const keys::Table<VideoSettings> table{
      {{Option::real("video_fps", "The frames taken per second of a video; 0 takes every frame")
            .at_least(0)
            .at_most(1000),
        &VideoSettings::fps},
       {frames("video_num_frames", "A fixed number of frames to take, instead of video_fps")
            .instead_of("video_fps"),
        &VideoSettings::num_frames},
       {frames("video_min_frames", "The fewest frames that video_fps takes. Default: 4"),
        &VideoSettings::min_frames},
       {frames("video_max_frames", "The most frames that a video may give. Default: 768"),
        &VideoSettings::max_frames},
       {Option::boolean(
            "video_cap_pixels_per_frame",
            "Limit each frame's pixels by video_max_video_tokens, as qwen-vl-utils does"),
        &VideoSettings::caps_pixels_per_frame},
       {keys::size("video_max_video_tokens",
                   "That limit: a video's tokens, or for qwen3_vl those of a pair of frames"),
        &VideoSettings::max_tokens}},
      "video_"};
  return table;
}

// min_pixels and max_pixels win over `size`, whose edges are areas too.
void read_pixels(const keys::JsonConfig& stored, const rt::Options& options, bool takes_areas,
                 ImageSettings& images) {
  read_levels(stored, images);
  const keys::JsonConfig size = stored.part("size");
  for (auto [edge, key, pixels] : {std::tuple("shortest_edge", "min_pixels", &images.min_pixels),
                                   {"longest_edge", "max_pixels", &images.max_pixels}}) {
    for (const Json* value : {size.find(area(key, "")), size.find(area(edge, "")),
                              takes_areas ? stored.find(area(key, "")) : nullptr}) {
      if (value != nullptr) *pixels = *value;
    }
  }
  size.refuse_unknown();
  stored.expect({{"do_center_crop", false}, {"do_pad", false}});
  for (const auto& [key, option, value] :
       {std::tuple("patch_size", "vision_patch_size", images.patch_size),
        {"merge_size", "vision_spatial_merge_size", images.merge_size},
        {"temporal_patch_size", "vision_temporal_patch_size", images.temporal_patch_size}}) {
    if (!options.has(option)) stored.expect({{key, value}});
    stored.ignore(key);
  }
  stored.ignore("min_pixels max_pixels default_to_square crop_size");
}

void ignore_sampling(const keys::JsonConfig& stored) {
  for (const auto& key : sampling_table().keys)
    stored.ignore(key.option.name + sampling_table().prefix.size());
  // The last two are set by Qwen3-VL's class, which never reads them.
  stored.ignore(
      "video_processor_type do_sample_frames return_metadata model_valid_processing_keys "
      "_valid_kwargs_names max_image_size max_duration");
}

void read_sampling(const keys::JsonConfig& stored, const rt::Options& options,
                   const VideoProcessor& processor, VideoSettings& videos) {
  stored.family("video_processor_type", {processor.name}, processor.name);
  sampling_table().read(stored, videos, &options);
  if (videos.num_frames > 0) {
    if (stored.find("fps") != nullptr && !options.has("video_fps"))
      stored.refuse(
          "has both fps and num_frames; choose one in model.video_fps or model.video_num_frames");
    videos.fps = 0;
  }
  if (!stored.get("do_sample_frames", true)) videos.fps = 0, videos.num_frames = 0;
  ignore_sampling(stored);
}

void read_areas(const rt::Options& options, const std::string& prefix, ImageSettings& images) {
  const std::string least = prefix + "min_pixels", most = prefix + "max_pixels";
  images.max_pixels = options.find<int64_t>(most.c_str()).value_or(images.max_pixels);
  // A lower maximum takes the minimum along, unless that is set too.
  if (options.has(most.c_str())) images.min_pixels = std::min(images.min_pixels, images.max_pixels);
  images.min_pixels = options.find<int64_t>(least.c_str()).value_or(images.min_pixels);
  if (images.min_pixels > images.max_pixels)
    options.refuse(least.c_str(), "got ", images.min_pixels, ", expected at most model.", most,
                   ", ", images.max_pixels);
}

Json pixels_of(const ImageSettings& images, const char* processor) {
  Json json = levels_of(images);
  json.update(
      {{"size", {{"shortest_edge", images.min_pixels}, {"longest_edge", images.max_pixels}}},
       {"patch_size", images.patch_size},
       {"merge_size", images.merge_size},
       {"temporal_patch_size", images.temporal_patch_size},
       {"processor_class", processor}});
  return json;
}

// transformers 4 reads the areas under these names.
Json old_areas(const ImageSettings& images) {
  return {{"min_pixels", images.min_pixels}, {"max_pixels", images.max_pixels}};
}

void override_sampling(const rt::Options& options, VideoSettings& videos) {
  const bool is_chosen = options.has("video_fps") || options.has("video_num_frames");
  if (is_chosen) videos.fps = 0, videos.num_frames = 0;
  videos.caps_pixels_per_frame |= options.has("video_max_video_tokens");
  sampling_table().read(options, videos);
  if (options.has("video_max_video_tokens") && !videos.caps_pixels_per_frame)
    options.refuse("video_max_video_tokens",
                   "it needs model.video_cap_pixels_per_frame; remove one of the two");
  for (const auto& [key, count] : {std::pair("video_min_frames", videos.min_frames),
                                   {"video_num_frames", videos.num_frames}}) {
    if (options.has(key) && count > videos.max_frames)
      options.refuse(key, "got ", count, ", expected at most model.video_max_frames, ",
                     videos.max_frames);
  }
  // A lower maximum takes the files' number along.
  if (options.has("video_max_frames"))
    videos.num_frames = std::min(videos.num_frames, videos.max_frames);
  if (!is_chosen && videos.fps == 0 && videos.num_frames == 0)
    rt::log(
        "the processor's files take every frame of a video; model.video_fps=2 samples frames as "
        "Qwen did");
}

}  // namespace

std::vector<Option> preprocessing_options() {
  return sampling_table().append_to(
      {area("image_min_pixels", "For Qwen-VL: smaller images are scaled up to this area"),
       area("image_max_pixels", "For Qwen-VL: larger images are scaled down to this area"),
       area("video_min_pixels", "The same for a frame, or for qwen3_vl all of a video's frames"),
       area("video_max_pixels", "The same for a frame, or for qwen3_vl all of a video's frames")});
}

void read_preprocessing(const Config& config, const TowerSizes& sizes, const char* processor,
                        const VideoProcessor& video_processor, rt::chat::Settings& settings) {
  const rt::Options& options = config.source;
  ImageSettings& images = settings.images =
      sizes.patching({.min_pixels = 56 * 56, .max_pixels = 1280 * 28 * 28});
  VideoSettings& videos = settings.videos = video_processor.defaults;
  videos.frames = sizes.patching(videos.frames);
  if (config.path) {
    const ProcessorFiles files(options, "from", *config.path);
    if (files.processor) {
      files.processor->family("processor_class", {processor}, processor);
      files.processor->refuse_unknown("image_processor video_processor chat_template");
    }
    if (const auto stored = files.part("image_processor", {kImageProcessorFile})) {
      image_processor_class(*stored, kQwenImageProcessor,
                            {kQwenImageProcessor, "Qwen2_5_VLImageProcessor"});
      read_pixels(*stored, options, /*takes_areas=*/true, images);
      ignore_sampling(*stored);  // without a file of its own, the video processor reads this one
      finish_pixel_processor(*stored);
    }
    if (const auto stored =
            files.part("video_processor", {kVideoProcessorFile, kImageProcessorFile})) {
      read_pixels(*stored, options, /*takes_areas=*/!videos.limits_whole_clip, videos.frames);
      read_sampling(*stored, options, video_processor, videos);
      finish_pixel_processor(*stored);
    }
  }
  read_areas(options, "image_", images);
  read_areas(options, "video_", videos.frames);
  override_sampling(options, videos);
}

void export_preprocessing(rt::Model& model, const char* processor, const char* video_processor,
                          const rt::chat::Settings& settings) {
  const VideoSettings& videos = settings.videos;
  Json image_file = pixels_of(settings.images, processor),
       video_file = pixels_of(videos.frames, processor);
  image_file["image_processor_type"] = kQwenImageProcessor;
  image_file.update(old_areas(settings.images));
  sampling_table().write(videos, video_file);
  video_file.update({{"video_processor_type", video_processor},
                     {"do_sample_frames", videos.fps > 0 || videos.num_frames > 0}});
  for (const char* key : {"fps", "num_frames"}) {
    if (video_file[key] == 0) video_file[key] = nullptr;
  }
  if (!videos.limits_whole_clip) video_file.update(old_areas(videos.frames));
  model.add_export_file(kImageProcessorFile, pretty(image_file));
  model.add_export_file(kVideoProcessorFile, pretty(video_file));
}

}  // namespace vlm
