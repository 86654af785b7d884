#include "media.h"

#include <runtime/kit/images.hpp>

namespace rt::chat {
namespace {

// qwen-vl-utils resizes an image or a video by these keys of its part.
void refuse_sizes(const Data& part) {
  refuse_any(part, {"min_pixels", "max_pixels", "total_pixels", "resized_height", "resized_width"});
}

std::string path_in(const Data* value, const char* what) {
  constexpr std::string_view kScheme = "file://";
  const std::string path = text_in(value, what);
  return path.starts_with(kScheme) ? path.substr(kScheme.size()) : path;
}

// OpenAI's parts wrap the name in an object.
const Data* unwrapped(const Data* named) {
  return named != nullptr && named->contains("url") ? &named->at("url") : named;
}

VideoName video_in(const Data& named) {
  if (!named.is_array()) return {{path_in(&named, "a video")}};
  VideoName video{{}, /*is_frames=*/true};
  for (const Data& frame : named) video.paths.push_back(path_in(&frame, "a video's frame"));
  return video;
}

// Returns 0 if the object states no frame rate.
double stated_rate(const Data& object) {
  const Data* rate = filled(object, {"sample_fps", "fps"});
  if (rate == nullptr) return 0;
  if (!rate->is_number() || *rate <= 0)
    rt::refuse("its frame rate is ", excerpt(*rate), ", expected a number above 0");
  return *rate;
}

std::vector<std::string> listed_images(const Data& stored) {
  std::vector<std::string> names;
  if (const Data* named = filled(stored, {"image", "images"})) {
    if (named->is_object()) text_in(named, "its image");
    for (const Data& one : *named) names.push_back(path_in(&one, "its image"));
  }
  std::erase(names, "");
  return names;
}

std::vector<VideoName> listed_videos(const Data& stored) {
  const Data* named = filled(stored, {"video", "videos"});
  if (named == nullptr) return {};
  const auto is_frame = [](const Data& one) {
    return one.is_string() && files::has_suffix(one.get<std::string>(), images::kExtensions);
  };
  if (!named->is_array() || std::ranges::all_of(*named, is_frame)) return {video_in(*named)};
  std::vector<VideoName> videos;
  for (const Data& one : *named) {
    if (is_frame(one))
      rt::refuse("its videos include the image ", excerpt(one),
                 "; put each video's frames in a list");
    if (!is_blank(one)) videos.push_back(video_in(one));
  }
  return videos;
}

template <typename Name>
std::vector<Name> joined(std::vector<Name> slots, const std::vector<Name>& listed) {
  if (slots == listed) return slots;
  auto next = listed.begin();
  for (Name& slot : slots) {
    if (slot == Name() && next != listed.end()) slot = *next++;
  }
  slots.insert(slots.end(), next, listed.end());
  std::erase(slots, Name());
  return slots;
}

}  // namespace

void MediaSlots::add_image(const Data& part, ParseOptions parsing) {
  refuse_any(part, {"base64"});
  // These keys mean nothing to the processors of models that take only images.
  if (parsing.takes_videos) refuse_sizes(part);
  if (const Data* index = filled(part, {"index"}); index != nullptr && *index != images.size())
    rt::refuse("its image part number ", images.size(), " has the index ", excerpt(*index),
               "; list the images in the order of their parts");
  const Data* named = unwrapped(filled(part, {"image", "path", "url", "image_url"}));
  images.push_back(named != nullptr ? path_in(named, "a part's image") : "");
}

void MediaSlots::add_video(const Data& part) {
  refuse_sizes(part);
  refuse_any(part, {"base64", "video_start", "video_end", "nframes", "num_frames", "min_frames",
                    "max_frames", "raw_fps"});
  const Data* named = unwrapped(filled(part, {"video", "path", "url", "video_url"}));
  VideoName& video = videos.emplace_back(named != nullptr ? video_in(*named) : VideoName());
  if (video.is_frames) {
    video.frames_per_second = stated_rate(part);
  } else {
    refuse_any(part, {"fps", "sample_fps"});
  }
}

void MediaSlots::assign(const Data& stored, Record& record) const {
  record.images = joined(images, listed_images(stored));
  record.videos = joined(videos, listed_videos(stored));
  if (!record.videos.empty()) {
    refuse_any(stored,
               {"video_start", "video_end", "start", "end", "start_time", "end_time", "nframes"});
    refuse_sizes(stored);
  }
  // Beside a video file, the record's "fps" only repeats what the file says.
  for (VideoName& video : record.videos) {
    if (!video.is_frames) refuse_any(stored, {"sample_fps"});
    if (video.is_frames && video.frames_per_second == 0)
      video.frames_per_second = stated_rate(stored);
  }
}

}  // namespace rt::chat
