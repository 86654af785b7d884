#include "inspector.h"

#include <algorithm>

#include <runtime/kit/records/json.hpp>

namespace conversations {
namespace {

// A sample's length, validity and hash all depend on its images and videos.
void track(const MediaFile& file, const char* noun, Inspected& inspected) {
  if (file.bytes) {
    inspected.contents.add_ends_of(*file.bytes);
    return;
  }
  if (file.size < 0)
    inspected.dependencies.emplace_back(file.path, rt::records::FileState::ends_of(file.path));
  if (!rt::files::is_file(file.path))
    rt::refuse("the ", noun, " ", file.path.substr(0, 1000),
               " does not exist; check data.image_folder");
  const rt::files::InputFile input(file.path);
  inspected.contents.add_ends_of(input, file.offset, file.size < 0 ? input.size() : file.size);
}

}  // namespace

uint64_t hash_of_format(const rt::Blueprint& model, const rt::chat::Settings& settings) {
  return rt::files::Hash()
      .add(model.property(rt::chat::kTokenizerProperty).value())
      .add(settings.chat_template)
      .add(rt::records::to_msgpack(settings.named_tokens))
      .value();
}

rt::video::Limits video_limits(const rt::Options& options) {
  return {std::min(rt::video::Limits().max_pixels, options.get<int64_t>("max_pixels")),
          options.get<int64_t>("max_video_frames"),
          static_cast<double>(options.get<int64_t>("max_video_seconds"))};
}

bool Inspected::has_answer() const {
  return std::ranges::any_of(sequence.labels,
                             [](int64_t label) { return label != RT_IGNORED_LABEL; });
}

Inspector::Inspector(const rt::Options& options, const rt::chat::Processor& processor)
    : processor_(processor),
      parsing_{processor.takes_images(), processor.takes_videos(),
               options.get<bool>("drop_reasoning")},
      max_length_(options.get<int64_t>("max_length")),
      max_pixels_(options.get<int64_t>("max_pixels")),
      video_limits_(video_limits(options)) {}

rt::images::Size Inspector::inspect(const MediaFile& file, Inspected& inspected) const {
  track(file, "image", inspected);
  if (!rt::chat::sizes_vary(processor_.settings.images)) return {1, 1};
  return rt::images::upright_size(rt::chat::read_image_file(file), file.name, max_pixels_);
}

rt::chat::Clip Inspector::inspect(VideoFiles& stored, Inspected& inspected) const {
  rt::chat::Video video = stored.clip.video;
  for (const MediaFile& file : stored.files) {
    track(file, video.is_frames ? "frame" : "video", inspected);
    video.files.push_back(static_cast<const rt::video::File&>(file));
  }
  inspected.contents.add(rt::text(video.frames_per_second));
  stored.clip = rt::chat::Clip::of(std::move(video), processor_.settings.videos, video_limits_);
  return stored.clip;
}

Inspected Inspector::inspect(const Pending& pending) const {
  Inspected inspected{pending.file, {pending.name}};
  Indexed& indexed = inspected.indexed;
  try {
    const Record record = pending.parse(parsing_, indexed.media);
    inspected.is_excluded = !record.is_trained;
    if (inspected.is_excluded) return inspected;
    indexed.encoded = processor_.encode(record.conversation, std::ssize(indexed.media.images),
                                        std::ssize(indexed.media.videos));
    inspected.contents.add(
        rt::records::to_msgpack({indexed.encoded.ids, indexed.encoded.is_answer}));
    std::vector<rt::images::Size> sizes;
    for (const MediaFile& file : indexed.media.images) sizes.push_back(inspect(file, inspected));
    std::vector<rt::chat::Clip> clips;
    for (VideoFiles& video : indexed.media.videos) clips.push_back(inspect(video, inspected));
    inspected.sequence = processor_.expand(indexed.encoded, sizes, clips, max_length_);
    if (inspected.sequence.is_truncated)
      inspected.whole_length =
          std::ssize(processor_.expand(indexed.encoded, sizes, clips, INT64_MAX).ids);
  } catch (const rt::Error& error) {
    if (error.code() != RT_BAD_INPUT) throw;
    indexed.damage = rt::text(pending.name, ": ", error.what());
  } catch (const nlohmann::json::exception& error) {
    indexed.damage = rt::text(pending.name, ": it is not valid JSON in UTF-8: ", error.what());
  }
  return inspected;
}

}  // namespace conversations
