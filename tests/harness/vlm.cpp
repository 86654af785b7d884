#include "harness/vlm.h"

#include <random>

#include "harness/tensor_files.h"

namespace {

constexpr double kImage = 3;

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
    std::vector<double> labels(ids.size(), -100);
    for (size_t j = 0; j < 2 + 3 * i; ++j) labels.push_back(ids.emplace_back(4 + random() % 19));
    for (double& pixel : pixels) pixel = std::normal_distribution()(random);
    arrays[name + "input_ids"] = {{std::ssize(ids)}, ids, "I64"};
    arrays[name + "labels"] = {{std::ssize(ids)}, labels, "I64"};
    if (images == 0) continue;
    arrays[name + "pixel_values"] = {{images, 3, 6, 6}, pixels};
    arrays[name + "image_sizes"] = {{images, 2}, sizes[i], "I64"};
  }
  write_safetensors(*this / "talks.safetensors", arrays);
}
