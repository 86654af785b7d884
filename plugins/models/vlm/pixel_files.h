// What the files of all image and video processors have in common.
#pragma once

#include <runtime/kit/chat/settings.hpp>

#include "keys/keys.h"

namespace vlm {

constexpr const char* kImageProcessorFile = "preprocessor_config.json";

// The processor's files beside some weights. Errors name the option `key`.
class ProcessorFiles {
 public:
  ProcessorFiles(const rt::Options& options, const char* key, const std::string& weights);

  // Returns the section `name` of processor_config.json, or else the first of `files` that exists.
  std::optional<keys::JsonConfig> part(const char* name,
                                       std::initializer_list<const char*> files) const;

  std::optional<keys::JsonConfig> processor;

 private:
  rt::Options options_;
  const char* key_;
  std::filesystem::path folder_;
};

// Returns the class that the file names, or else `usual`, without the suffix of its backend.
std::string image_processor_class(const keys::JsonConfig& stored, const char* usual,
                                  const std::vector<std::string>& supported);
// These read and write the resampling filter and the normalization.
void read_levels(const keys::JsonConfig& stored, rt::chat::ImageSettings& images);
keys::Json levels_of(const rt::chat::ImageSettings& images);
// Refuses the keys that were not read, except for those that change no pixel.
void finish_pixel_processor(const keys::JsonConfig& stored);

}  // namespace vlm
