// Preprocesses images and videos as Qwen-VL's processors do: each keeps its aspect ratio, and is
// cut into a flat list of patches.
#pragma once

#include <runtime/kit/chat/settings.hpp>
#include <runtime/kit/video.hpp>

namespace rt::chat {

// Returns the size in whole cells whose area, times `frames`, is within the settings' limits. A
// cell is the square of patches that becomes one token.
images::Size size_in_cells(const ImageSettings& settings, images::Size size, int64_t frames = 1);

// The normalized patches of several images or videos.
class Patches {
 public:
  explicit Patches(const ImageSettings& settings);

  // Begins an image or a video. All its frames must follow, at this size.
  void begin(images::Size size, int64_t frame_count);
  void add(const images::Image& frame);

  std::vector<float> values;   // [patches, 3 * temporal_patch_size * patch_size * patch_size]
  std::vector<int64_t> grids;  // [images or videos, 3], in patches

 private:
  const ImageSettings& settings_;
  std::array<std::array<float, 256>, 3> levels_{};
  int64_t frames_left_ = 0, depth_ = 0;  // the next frame's place within its patches
};

// One video file, or the image files of its frames.
struct Video {
  std::vector<video::File> files;
  bool is_frames = false;
  double frames_per_second = 0;  // of a list of frames, or 0 if it is unknown
};

// The frames that the model gets of a video.
struct Clip {
  // Chooses them and checks the limits, without decoding any.
  static Clip of(Video video, const VideoSettings& settings, const video::Limits& limits);

  void decode(const VideoSettings& settings, const video::Limits& limits, Patches& patches) const;
  // Both take the number of frames that share a patch.
  std::vector<double> timestamps(int64_t group) const;
  double seconds_per_group(int64_t group) const;

  Video video;
  int64_t frame_count = 0;  // of the whole video
  std::vector<int64_t> frames{};
  images::Size size{};  // after resizing
};

// Returns the bytes of an image file.
std::string read_image_file(const video::File& file);

}  // namespace rt::chat
