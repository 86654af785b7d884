// Reads and exports the files of Qwen-VL's image and video processors.
#pragma once

#include "../config.h"
#include "qwen/grids.h"

namespace vlm {

struct VideoProcessor {
  const char* name;  // of its class
  rt::chat::VideoSettings defaults;
};

std::vector<rt::Option> preprocessing_options();
// Derives the settings from the classes' defaults, the files beside the weights, and [model].
void read_preprocessing(const Config& config, const TowerSizes& sizes, const char* processor,
                        const VideoProcessor& videos, rt::chat::Settings& settings);
void export_preprocessing(rt::Model& model, const char* processor, const char* video_processor,
                          const rt::chat::Settings& settings);

}  // namespace vlm
