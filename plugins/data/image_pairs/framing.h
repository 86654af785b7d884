// Chooses the size at which an image is trained on, and fits the image to it.
#pragma once

#include <runtime/blueprint.hpp>
#include <runtime/kit/images.hpp>

namespace image_pairs {

class Framing {
 public:
  static std::vector<rt::Option> options();
  Framing(const rt::Options& options, const rt::Blueprint& model);

  // No bucket has more pixels than this.
  rt::images::Size resolution() const { return resolution_; }
  // Returns the bucket whose aspect ratio is nearest, or without buckets, the resolution.
  rt::images::Size size_for(rt::images::Size image) const;

 private:
  rt::images::Size resolution_{};
  std::vector<rt::images::Size> buckets_;
};

// Resizes the image to cover `size`, and crops its centre. `name` is for messages.
rt::images::Image fitted(const rt::images::Image& whole, rt::images::Size size,
                         const std::string& name);

}  // namespace image_pairs
