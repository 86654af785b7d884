#include "harness/vlm.h"

#include <random>

#include "harness/tensor_files.h"

namespace {

constexpr double kVideo = 2, kImage = 3;

// Appends an answer to `ids`, and stores them as sample `number`.
void add_text(Arrays& arrays, size_t number, std::vector<double> ids, std::mt19937& random) {
  std::vector<double> labels(ids.size(), -100);
  for (size_t j = 0; j < 2 + 3 * number; ++j) labels.push_back(ids.emplace_back(4 + random() % 19));
  arrays[std::to_string(number) + ".input_ids"] = {{std::ssize(ids)}, ids, "I64"};
  arrays[std::to_string(number) + ".labels"] = {{std::ssize(ids)}, labels, "I64"};
}

}  // namespace

Vlm::Vlm() {
  write("exp.toml", R"(
    run = {device = "cpu", timeout_seconds = 60}
    data = {plugin = "tensors", path = "talks.safetensors", shuffle = false}
    train = {steps = 3, batch_samples = 3}
    optimizer = {name = "sgd", lr = 0.3}
    [model]
    plugin = "vlm"
    model_type = "mistral"
    vocab_size = 23
    hidden_size = 16
    intermediate_size = 21
    num_hidden_layers = 2
    num_attention_heads = 4
    num_key_value_heads = 2
    sliding_window = 6
    tie_word_embeddings = true
    initializer_range = 0.2
    z_loss_coeff = 0.01
    image_token_index = 3
    vision_model_type = "pixtral"
    vision_hidden_size = 16
    vision_intermediate_size = 10
    vision_num_hidden_layers = 2
    vision_num_attention_heads = 2
    vision_image_size = 6
    vision_patch_size = 2
  )");
  write_conversations({{6, 2, 4, 4, 2, 2}, {}, {}, {}, {}, {}, {2, 6}});
}

void Vlm::write_conversations(const std::vector<std::vector<double>>& sizes,
                              int64_t spare_tokens) const {
  std::mt19937 random(1);
  Arrays arrays;
  for (size_t i = 0; i < sizes.size(); ++i) {
    const std::string name = std::to_string(i) + ".";
    const int64_t images = std::ssize(sizes[i]) / 2;
    std::vector<double> ids(spare_tokens, kImage), pixels(images * 3 * 6 * 6);
    for (int64_t j = 0; j < images; ++j)
      ids.insert(ids.end(), static_cast<size_t>(sizes[i][2 * j] * sizes[i][2 * j + 1] / 4), kImage);
    add_text(arrays, i, ids, random);
    for (double& pixel : pixels) pixel = std::normal_distribution()(random);
    if (images == 0) continue;
    arrays[name + "pixel_values"] = {{images, 3, 6, 6}, pixels};
    arrays[name + "image_sizes"] = {{images, 2}, sizes[i], "I64"};
  }
  write_safetensors(*this / "talks.safetensors", arrays);
}

QwenVl::QwenVl() {
  write("exp.toml", R"(
    run = {device = "cpu", timeout_seconds = 60}
    data = {plugin = "tensors", path = "talks.safetensors", shuffle = false}
    train = {steps = 3, batch_samples = 3}
    optimizer = {name = "sgd", lr = 0.1}
    [model]
    plugin = "vlm"
    vocab_size = 23
    hidden_size = 32
    intermediate_size = 21
    num_hidden_layers = 2
    num_attention_heads = 4
    num_key_value_heads = 2
    initializer_range = 0.2
    video_token_id = 2
    image_token_id = 3
    vision_depth = 3
    vision_num_heads = 2
    vision_patch_size = 1
    vision_initializer_range = 0.2
  )");
  write_conversations({{1, 6, 10, 3, 2, 4, 1, 2, 2}, {}, {2, 6, 2}, {}, {}, {}, {1, 2, 6}});
}

void QwenVl::write_conversations(const std::vector<std::vector<double>>& grids,
                                 int64_t spare_tokens) const {
  std::mt19937 random(1);
  Arrays arrays;
  for (size_t i = 0; i < grids.size(); ++i) {
    std::vector<double> ids(spare_tokens, kImage);
    for (auto grid = grids[i].begin(); grid != grids[i].end(); grid += 3) {
      const bool is_video = grid[0] > 1;
      const auto patches = static_cast<size_t>(grid[0] * grid[1] * grid[2]);
      ids.insert(ids.end(), patches / 4, is_video ? kVideo : kImage);
      ids.push_back(4);
      auto& sizes = arrays[std::to_string(i) + (is_video ? ".video_grid_thw" : ".image_grid_thw")];
      auto& pixels =
          arrays[std::to_string(i) + (is_video ? ".pixel_values_videos" : ".pixel_values")];
      sizes.values.insert(sizes.values.end(), grid, grid + 3);
      sizes = {{std::ssize(sizes.values) / 3, 3}, sizes.values, "I64"};
      for (size_t j = 0; j < 6 * patches; ++j)
        pixels.values.push_back(std::normal_distribution()(random));
      pixels = {{std::ssize(pixels.values) / 6, 6}, pixels.values};
    }
    add_text(arrays, i, ids, random);
  }
  write_safetensors(*this / "talks.safetensors", arrays);
}
