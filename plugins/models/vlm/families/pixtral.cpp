// Pixtral's image encoder (Agrawal et al., 2024): Llama's blocks with 2D rotary positions, for
// images of any size.
#include <runtime/kit/chat/settings.hpp>

#include "llava/config.h"

namespace vlm {
namespace {

// A patch's row uses the even frequencies, and its column the odd ones.
rt::Tensor pixtral_angles(const EncoderConfig& encoder, const rt::Tensor& rows,
                          const rt::Tensor& columns) {
  const int64_t pairs = encoder.layer_spec().head_size / 2;
  std::array<std::vector<float>, 2> frequencies;
  for (int64_t pair = 0; pair < pairs; ++pair)
    frequencies[pair % 2].push_back(static_cast<float>(
        std::pow(encoder.rope_theta, -static_cast<double>(pair) / static_cast<double>(pairs))));
  return rt::cat(
      {rt::outer(rows, as_tensor(frequencies[0])), rt::outer(columns, as_tensor(frequencies[1]))},
      1);
}

}  // namespace

EncoderFamily pixtral() {
  return {.model_type = "pixtral",
          .image_processor = "PixtralImageProcessor",
          .names = {.patch = "patch_conv",
                    .class_token = nullptr,
                    .positions = nullptr,
                    .first_norm = "ln_pre",
                    .blocks = "transformer.layers.",
                    .last_norm = nullptr,
                    .layer = {"attention_norm", "attention.q_proj", "attention.k_proj",
                              "attention.v_proj", "attention.o_proj", "ffn_norm",
                              "feed_forward.gate_proj", "feed_forward.up_proj",
                              "feed_forward.down_proj"}},
          .defaults = {{"hidden_size", 1024},
                       {"intermediate_size", 4096},
                       {"num_hidden_layers", 24},
                       {"num_attention_heads", 16},
                       {"image_size", 1024},
                       {"patch_size", 16},
                       {"hidden_act", "gelu"},
                       {"norm_type", "rms"},
                       {"qkv_bias", false},
                       {"proj_bias", false}},
          .takes_layer_norm_eps = false,
          .feature_layer = -1,
          .image_tokens = {"[IMG]", rt::chat::kRowBreak, rt::chat::kImageEnd},
          .angles = pixtral_angles};
}

}  // namespace vlm
