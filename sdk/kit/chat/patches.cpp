#include <cmath>

#include <runtime/kit/chat/patches.hpp>

namespace rt::chat {
namespace {

constexpr double kMaxAspectRatio = 200;
constexpr double kUnknownRate = 24;  // as in transformers

int64_t rounded_up(int64_t count, int64_t multiple) {
  return (count + multiple - 1) / multiple * multiple;
}

int64_t frames_wanted(const VideoSettings& settings, int64_t total, double rate) {
  const int64_t group = settings.limits_whole_clip ? 1 : settings.frames.temporal_patch_size;
  if (settings.num_frames > 0) {
    const double groups = static_cast<double>(settings.num_frames) / static_cast<double>(group);
    return std::max<int64_t>(1, std::llrint(groups) * group);
  }
  const auto count = static_cast<int64_t>(static_cast<double>(total) / rate * settings.fps);
  return std::max<int64_t>(
      1,
      std::min({std::max(count, settings.min_frames), settings.max_frames, total}) / group * group);
}

std::vector<int64_t> frames_taken(const VideoSettings& settings, const Clip& clip) {
  const int64_t total = clip.frame_count;
  const bool takes_all = clip.video.is_frames || (settings.fps == 0 && settings.num_frames == 0);
  if (takes_all && total > settings.max_frames)
    rt::refuse(clip.video.files[0].name, ": all ", total, " frames would be taken, but ",
               "model.video_max_frames is ", settings.max_frames, "; raise it, or ",
               clip.video.is_frames ? "list fewer frames" : "set model.video_fps");
  std::vector<int64_t> frames(
      takes_all ? total : frames_wanted(settings, total, clip.video.frames_per_second));
  const int64_t count = std::ssize(frames);
  const double step =
      static_cast<double>(total - 1) / static_cast<double>(std::max<int64_t>(count - 1, 1));
  for (int64_t i = 0; i < count; ++i)
    frames[i] =
        settings.limits_whole_clip ? std::llrint(static_cast<double>(i) * step) : i * total / count;
  return frames;
}

images::Size frame_size(const VideoSettings& settings, images::Size size, int64_t count) {
  ImageSettings frames = settings.frames;
  const int64_t cell = frames.cell_size(), group = frames.temporal_patch_size;
  const auto floor = static_cast<int64_t>(static_cast<double>(frames.min_pixels) * 1.05);
  const int64_t budget = settings.max_tokens * cell * cell;
  if (!settings.limits_whole_clip) {
    // A tenth of the tokens is left for the text.
    const auto total = static_cast<int64_t>(static_cast<double>(budget) * 0.9);
    if (settings.caps_pixels_per_frame)
      frames.max_pixels = std::max(std::min(frames.max_pixels, total * group / count), floor);
    return size_in_cells(frames, size);
  }
  if (settings.caps_pixels_per_frame)
    frames.max_pixels = count * std::max(std::min(budget, frames.max_pixels / count), floor);
  const double scale =
      static_cast<double>(cell) / static_cast<double>(std::min({size.width, size.height, cell}));
  const auto scaled = [&](int64_t side) {
    return static_cast<int64_t>(static_cast<double>(side) * scale);
  };
  return size_in_cells(frames, {scaled(size.width), scaled(size.height)}, rounded_up(count, group));
}

}  // namespace

images::Size size_in_cells(const ImageSettings& settings, images::Size size, int64_t frames) {
  const auto width = static_cast<double>(size.width), height = static_cast<double>(size.height),
             cell = static_cast<double>(settings.cell_size()), count = static_cast<double>(frames);
  if (std::max(width, height) / std::min(width, height) > kMaxAspectRatio)
    rt::refuse("an image or a frame is ", size.width, " x ", size.height,
               ", but this model takes aspect ratios up to ", kMaxAspectRatio, "; crop it");
  const auto each_side = [&](const auto& cells_of) {
    return images::Size{static_cast<int64_t>(std::max(cells_of(width), 1.0) * cell),
                        static_cast<int64_t>(std::max(cells_of(height), 1.0) * cell)};
  };
  // std::rint rounds ties to even, as Python does.
  const auto nearest = [&](double side) { return std::rint(side / cell); };
  const double area = count * nearest(width) * nearest(height) * cell * cell,
               least = static_cast<double>(settings.min_pixels),
               most = static_cast<double>(settings.max_pixels);
  if (area > most) {
    const double shrink = std::sqrt(count * height * width / most);
    return each_side([&](double side) { return std::floor(side / shrink / cell); });
  }
  if (area >= least) return each_side(nearest);
  const double growth = std::sqrt(least / (count * height * width));
  return each_side([&](double side) { return std::ceil(side * growth / cell); });
}

Patches::Patches(const ImageSettings& settings) : settings_(settings) {
  for (size_t channel = 0; channel < 3; ++channel) {
    for (size_t level = 0; level < 256; ++level)
      levels_[channel][level] =
          (static_cast<float>(level) / 255 - static_cast<float>(settings.mean[channel])) /
          static_cast<float>(settings.deviation[channel]);
  }
}

void Patches::begin(images::Size size, int64_t frame_count) {
  const int64_t group = settings_.temporal_patch_size, frames = rounded_up(frame_count, group);
  grids.insert(grids.end(), {frames / group, size.height / settings_.patch_size,
                             size.width / settings_.patch_size});
  frames_left_ = frame_count;
  depth_ = 0;
}

// Patches are ordered by cell and then within it, and their values by channel, frame, y and x. The
// last frame is repeated to fill its patches.
void Patches::add(const images::Image& frame) {
  const int64_t side = settings_.patch_size, merge = settings_.merge_size,
                group = settings_.temporal_patch_size, plane = side * side;
  const int64_t count = frame.width * frame.height / plane, across = frame.width / side / merge;
  if (depth_ == 0) values.resize(values.size() + count * 3 * group * plane);
  const int64_t end = --frames_left_ == 0 ? group : depth_ + 1;
  float* out = values.data() + values.size() - count * 3 * group * plane;
  for (int64_t patch = 0; patch < count; ++patch) {
    const auto [cell, within] = std::div(patch, merge * merge);
    const int64_t top = (cell / across * merge + within / merge) * side,
                  left = (cell % across * merge + within % merge) * side;
    for (size_t channel = 0; channel < 3; ++channel, out += group * plane) {
      float* first = out + depth_ * plane;
      for (int64_t y = 0; y < side; ++y) {
        for (int64_t x = 0; x < side; ++x)
          first[y * side + x] = levels_[channel][frame.at(left + x, top + y)[channel]];
      }
      for (int64_t copy = depth_ + 1; copy < end; ++copy)
        std::copy_n(first, plane, out + copy * plane);
    }
  }
  depth_ = end % group;
}

Clip Clip::of(Video video, const VideoSettings& settings, const video::Limits& limits) {
  Clip clip{std::move(video)};
  const video::File& first = clip.video.files.at(0);
  double& rate = clip.video.frames_per_second;
  if (clip.video.is_frames) {
    clip.frame_count = std::ssize(clip.video.files);
    clip.size = images::upright_size(read_image_file(first), first.name, limits.max_pixels);
    if (rate == 0) rate = kUnknownRate;
  } else {
    const video::Info info = video::probe(first, limits);
    clip.frame_count = info.frame_count;
    clip.size = {info.width, info.height};
    rate = info.frames_per_second;
  }
  clip.frames = frames_taken(settings, clip);
  clip.size = frame_size(settings, clip.size, std::ssize(clip.frames));
  return clip;
}

void Clip::decode(const VideoSettings& settings, const video::Limits& limits,
                  Patches& patches) const {
  patches.begin(size, std::ssize(frames));
  const auto add = [&](const images::Image& frame) {
    patches.add(images::resize(
        frame, size.width, size.height,
        settings.frames.is_bilinear ? images::Filter::kBilinear : images::Filter::kBicubic,
        images::Rounding::kTorchvision));
  };
  if (!video.is_frames) return video::decode(video.files[0], limits, frames, add);
  for (const video::File& file : video.files)
    add(images::decode(read_image_file(file), file.name, limits.max_pixels));
}

std::vector<double> Clip::timestamps(int64_t group) const {
  const auto time_of = [&](size_t i) {
    return static_cast<double>(frames[std::min(i, frames.size() - 1)]) / video.frames_per_second;
  };
  std::vector<double> times;
  for (size_t i = 0; i < frames.size(); i += group)
    times.push_back((time_of(i) + time_of(i + group - 1)) / 2);
  return times;
}

double Clip::seconds_per_group(int64_t group) const {
  const double share = static_cast<double>(frames.size()) / static_cast<double>(frame_count);
  return static_cast<double>(group) / (share * video.frames_per_second);
}

std::string read_image_file(const video::File& file) {
  if (file.bytes) return *file.bytes;
  return file.size < 0 ? files::read(file.path, images::kMaxFileBytes)
                       : files::read(file.path, file.offset, file.size);
}

}  // namespace rt::chat
