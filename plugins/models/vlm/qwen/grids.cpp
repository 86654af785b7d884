#include "qwen/grids.h"

namespace vlm {
namespace {

struct MediaNames {
  const char *noun, *pixels, *grids, *patches, *count;
};
constexpr std::array<MediaNames, 2> kMedia{
    {{"image", "pixel_values", "image_grid_thw", "patches", "images"},
     {"video", "pixel_values_videos", "video_grid_thw", "video_patches", "videos"}}};

constexpr int64_t kMaxGridSide = 1 << 16;
constexpr float kMaxSeconds = 1e5;

// Removes the first `count` elements from `rest`, and returns them.
template <typename T>
std::span<const T> take_first(std::span<const T>& rest, int64_t count) {
  return std::exchange(rest, rest.subspan(count)).first(count);
}

}  // namespace

Grids::Grids(rt::Model& model, rt::Field ids, std::array<int64_t, 2> placeholders, TowerSizes sizes,
             Timing timing)
    : ids_(ids), placeholders_(placeholders), sizes_(std::move(sizes)), timing_(timing) {
  const uint32_t flags = RT_FIELD_OPTIONAL | RT_FIELD_ALTERNATIVE;
  for (size_t kind = 0; kind < kMedia.size(); ++kind) {
    const MediaNames& names = kMedia[kind];
    pixels_[kind] =
        model.add_field({names.pixels,
                         RT_FLOAT32,
                         {{names.patches, 1024}, {nullptr, sizes_.patching().patch_values()}},
                         0,
                         flags});
    grids_[kind] = model.add_field(
        {names.grids, RT_INT64, {{names.count, 1}, {nullptr, 3}}, kMaxGridSide, flags});
  }
  if (timing.positions_per_second > 0)
    seconds_ = model.add_field({"second_per_grid_ts", RT_FLOAT32, {{"videos", 1}}, 0, flags});
}

void Grids::add_frames(Fields fields, int64_t sample, std::vector<Frame>& frames) const {
  const std::span ids = fields.ids;
  const int64_t merge = sizes_.spatial_merge_size;
  for (auto token = ids.begin();
       (token = std::ranges::find_first_of(token, ids.end(), placeholders_.begin(),
                                           placeholders_.end())) != ids.end();) {
    const int64_t id = *token;
    const bool is_video = id == placeholders_[1];
    const MediaNames& names = kMedia[is_video ? 1 : 0];
    if (fields.grids[is_video ? 1 : 0].empty())
      rt::refuse("it has more ", names.noun, " tokens (of the id ", id, ") than its ", names.grids,
                 " gives; the numbers must match");
    const std::span grid = take_first(fields.grids[is_video ? 1 : 0], 3);
    const std::string shown = rt::text("[", grid[0], ", ", grid[1], ", ", grid[2], "]");
    if (std::ranges::min(grid) < 1 || grid[1] % merge != 0 || grid[2] % merge != 0)
      rt::refuse(names.grids, " has ", shown, ", expected at least one frame, and sides that are ",
                 "positive multiples of ", merge);
    // transformers computes the times in fp32, which decides how they are truncated.
    float step = 1;
    if (is_video && timing_.positions_per_second > 0)
      step = static_cast<float>(timing_.positions_per_second) *
             (fields.seconds.empty() ? 1 : take_first(fields.seconds, 1)[0]);
    const bool is_split = is_video && timing_.has_timestamps;
    for (int64_t i = 0; i < grid[0]; ++i) {
      if (is_split) token = std::find(token, ids.end(), id);
      const Frame& frame = frames.emplace_back(
          sample, is_video, grid[1] / merge, grid[2] / merge, token - ids.begin(),
          i > 0 && !is_split, is_split ? 0 : static_cast<int64_t>(static_cast<float>(i) * step));
      if (frame.cells() > ids.end() - token ||
          std::count(token, token + frame.cells(), id) != frame.cells())
        rt::refuse(names.grids, " has ", shown, ", which needs ", frame.cells(), " ", names.noun,
                   " tokens (of the id ", id, ") from position ", frame.first_token,
                   " on, but input_ids has fewer");
      token += frame.cells();
    }
  }
  for (size_t kind = 0; kind < kMedia.size(); ++kind) {
    if (!fields.grids[kind].empty())
      rt::refuse("it has fewer ", kMedia[kind].noun, " tokens (of the id ", placeholders_[kind],
                 ") than its ", kMedia[kind].grids, " gives; the numbers must match");
  }
}

std::vector<Frame> Grids::frames_of(const rt::SampleView& sample) const {
  Fields fields{
      rt::elements<int64_t>(sample[ids_]),
      {rt::elements<int64_t>(sample[grids_[0]]), rt::elements<int64_t>(sample[grids_[1]])},
      {}};
  if (timing_.positions_per_second > 0) fields.seconds = rt::elements<float>(sample[seconds_]);
  for (const float seconds : fields.seconds) {
    if (std::isnan(seconds) || seconds < 0 || seconds > kMaxSeconds)
      rt::refuse("second_per_grid_ts has ", seconds, ", expected 0 to ", kMaxSeconds);
  }
  std::vector<Frame> frames;
  add_frames(fields, 0, frames);
  std::array<int64_t, 2> patches{};
  for (const Frame& frame : frames)
    patches[frame.is_video ? 1 : 0] += frame.cells() * sizes_.cell_patches();
  for (size_t kind = 0; kind < kMedia.size(); ++kind) {
    if (const int64_t rows = sample[pixels_[kind]].shape[0]; rows != patches[kind])
      rt::refuse(kMedia[kind].pixels, " has ", rows, " patches, but ", kMedia[kind].grids,
                 " gives ", patches[kind], "; the numbers must match");
  }
  return frames;
}

std::vector<Frame> Grids::frames_of(const rt::Pass& pass) const {
  const rt::BatchField ids = pass[ids_], images = pass[grids_[0]], videos = pass[grids_[1]];
  const std::vector<int64_t> lengths = ids.sizes(), image_counts = images.sizes(),
                             video_counts = videos.sizes();
  Fields rest{ids.values<int64_t>(), {images.values<int64_t>(), videos.values<int64_t>()}, {}};
  std::vector<int64_t> timed(lengths.size());
  if (timing_.positions_per_second > 0) {
    rest.seconds = pass[seconds_].values<float>();
    timed = pass[seconds_].sizes();
  }
  std::vector<Frame> frames;
  for (int64_t i = 0; i < pass.sample_count(); ++i) {
    add_frames({take_first(rest.ids, lengths[i]),
                {take_first(rest.grids[0], 3 * image_counts[i]),
                 take_first(rest.grids[1], 3 * video_counts[i])},
                take_first(rest.seconds, timed[i])},
               i, frames);
  }
  return frames;
}

rt::Tensor Grids::patches_of(const rt::Pass& pass) const {
  const rt::Tensor images = pass[pixels_[0]].tensor(), videos = pass[pixels_[1]].tensor();
  const rt::Tensor all = videos.numel() == 0   ? images
                         : images.numel() == 0 ? videos
                                               : rt::cat({images, videos}, 0);
  const int64_t values = sizes_.patching().patch_values();
  return rt::reshape(all, {all.numel() / values, values});
}

// A text token has the same position on all three axes, just after the largest one before it.
Positions Grids::positions_of(const rt::Pass& pass) const {
  const std::vector<Frame> frames = frames_of(pass);
  Positions positions;
  const auto add = [&](int64_t time, int64_t row, int64_t column) {
    for (const int64_t value : {time, row, column})
      positions.values.push_back(static_cast<float>(value));
    positions.ends.back() = std::max({positions.ends.back(), time + 1, row + 1, column + 1});
  };
  auto frame = frames.begin();
  for (const int64_t length : pass[ids_].sizes()) {
    const int64_t sample = std::ssize(positions.ends);
    const int64_t& next = positions.ends.emplace_back();
    for (int64_t token = 0, origin = 0; token < length;) {
      if (frame == frames.end() || frame->sample != sample || frame->first_token != token) {
        add(next, next, next);
        ++token;
        continue;
      }
      if (!frame->continues) origin = next;
      for (int64_t cell = 0; cell < frame->cells(); ++cell, ++token)
        add(origin + frame->time, origin + cell / frame->across, origin + cell % frame->across);
      ++frame;
    }
  }
  return positions;
}

}  // namespace vlm
