// Qwen-VL's sample fields: the patches of images and videos, and the grids that they form.
#pragma once

#include <runtime/kit/chat/settings.hpp>
#include <runtime/model.hpp>

#include "rotary.h"

namespace vlm {

struct TowerSizes {
  // Returns `images`, cut into this tower's patches.
  rt::chat::ImageSettings patching(rt::chat::ImageSettings images = {}) const {
    images.fit = "area";
    images.patch_size = patch_size;
    images.merge_size = spatial_merge_size;
    images.temporal_patch_size = temporal_patch_size;
    return images;
  }
  // A cell is the square of patches that the merger turns into one token.
  int64_t cell_patches() const { return spatial_merge_size * spatial_merge_size; }

  int64_t depth, patch_size;
  std::string hidden_act;
  int64_t num_heads = 16, spatial_merge_size = 2, temporal_patch_size = 2;
  double rope_theta = 10000, initializer_range = 0.02;
};

// Says how the decoder learns when a video's frames were taken.
struct Timing {
  int64_t positions_per_second = 0;  // if 0, the time position counts frames
  bool has_timestamps = false;       // text separates the frames, and each is placed as an image
};

// An image, or the consecutive frames of a video that share their patches. Attention stays within
// one.
struct Frame {
  int64_t cells() const { return down * across; }

  int64_t sample;
  bool is_video;
  int64_t down, across;  // in cells
  int64_t first_token;   // within the sample
  bool continues;        // its positions count from the same origin as the previous frame's
  int64_t time;          // from that origin
};

class Grids {
 public:
  // `placeholders` are the ids of the image token and of the video token.
  Grids(rt::Model& model, rt::Field ids, std::array<int64_t, 2> placeholders, TowerSizes sizes,
        Timing timing);

  // Both list the frames in the order of their tokens. The first refuses inconsistent fields.
  std::vector<Frame> frames_of(const rt::SampleView& sample) const;
  std::vector<Frame> frames_of(const rt::Pass& pass) const;
  // Returns [patches, values], with the patches of all images before those of the videos.
  rt::Tensor patches_of(const rt::Pass& pass) const;
  Positions positions_of(const rt::Pass& pass) const;

 private:
  struct Fields {
    std::span<const int64_t> ids;
    std::array<std::span<const int64_t>, 2> grids;
    std::span<const float> seconds;
  };

  void add_frames(Fields fields, int64_t sample, std::vector<Frame>& frames) const;

  rt::Field ids_, seconds_;
  std::array<rt::Field, 2> pixels_, grids_;  // of images, and of videos
  std::array<int64_t, 2> placeholders_;
  TowerSizes sizes_;
  Timing timing_;
};

}  // namespace vlm
