#include <runtime/kit/captions.hpp>

namespace rt::tokenizers {

Config caption_config(const files::Path& folder, const char* class_name, bool adds_prefix_space) {
  Config config(folder, class_name);
  config.check({class_name});
  config.expect("padding_side", "right");
  config.expect("truncation_side", "right");
  config.expect("add_prefix_space", adds_prefix_space);
  return config;
}

}  // namespace rt::tokenizers
