// A family is one model_type of transformers. Each has a file in this folder, which says how it
// differs from the shared parts.
#pragma once

#include "components/layer.h"
#include "keys/shapes.h"
#include "rotary.h"

namespace vlm {

struct Config;
class Vision;

// Says which blocks a sliding_window applies to.
enum class Windows : uint8_t { kNone, kAll, kFromMaxWindowLayers };

// Describes a family's mixture of experts. The keys are those of ExpertConfig.
struct ExpertTraits {
  keys::Json defaults = keys::Json::object();  // of all the keys that the family has
  keys::Json fixed = keys::Json::object();     // keys that nothing can change
  keys::Json expected = keys::Json::object();  // other keys that a file may have, with these values
  std::vector<const char*> count_keys{"num_experts",
                                      "num_local_experts"};  // Exports use the first.
  // Files hold a gate, an up and a down projection for each expert, or else two transposed stacks.
  const char* block = "mlp";
  std::array<const char*, 3> projections{"gate_proj", "up_proj", "down_proj"};
  bool is_stored_transposed = false;
};

// A decoder, and the vision tower if the family comes with one.
struct Family {
  const char* model_type;
  const char* architecture;
  // transformers' values for the keys that a config.json lacks, where they are not Llama's.
  keys::Json defaults = keys::Json::object();
  Windows windows = Windows::kNone;
  bool has_window_switch = false;  // The window applies only with use_sliding_window.
  bool has_qkv_bias = false, has_qk_norm = false;
  bool takes_attention_bias = false, takes_mlp_bias = false, takes_head_dim = true;  // as keys
  Mrope mrope = Mrope::kNone;
  std::vector<rt::Option> vision_options{};
  std::unique_ptr<Vision> (*make_vision)(Config&) = nullptr;
  ExpertTraits experts{};

  bool has_experts() const { return !experts.defaults.empty(); }
};

Family llama();
Family mistral();
Family qwen2();
Family qwen3();
Family qwen2_vl();
Family qwen2_5_vl();
Family qwen3_vl();
Family mixtral();
Family qwen2_moe();
Family qwen3_moe();
Family qwen3_vl_moe();
Family dots1();

inline const std::vector<Family>& families() {
  static const std::vector all{llama(),     mistral(),    qwen2(),        qwen3(),
                               qwen2_vl(),  qwen2_5_vl(), qwen3_vl(),     mixtral(),
                               qwen2_moe(), qwen3_moe(),  qwen3_vl_moe(), dots1()};
  return all;
}

// The names of an encoder's modules. A name is null if it has no such module.
struct EncoderNames {
  const char *patch, *class_token, *positions, *first_norm, *blocks, *last_norm;
  components::LayerNames layer;
};

struct EncoderConfig;

// An image encoder, which a LLaVA projector connects to any decoder.
struct EncoderFamily {
  const char* model_type;
  std::string dual_encoder_type{};  // of a config that has it beside a text encoder
  const char* image_processor;      // the usual class
  EncoderNames names;
  // transformers' values for the keys that a config.json lacks, where they are not CLIP's.
  keys::Json defaults = keys::Json::object();
  bool has_patch_bias = false;
  bool has_batch_axis = false;  // in its class token and its position embeddings
  bool takes_qkv_bias = false, takes_layer_norm_eps = true;  // as keys, in transformers
  // A new projector gets this layer's output, and the image tokens that follow.
  int64_t feature_layer = -2;
  std::vector<const char*> image_tokens{"<image>"};
  // An encoder without position embeddings takes images of any size. This returns its rotary
  // angles, [patches, head size / 2], given each patch's row and column.
  rt::Tensor (*angles)(const EncoderConfig&, const rt::Tensor& rows,
                       const rt::Tensor& columns) = nullptr;
  // Declares what follows the last norm. It never runs, but the export keeps it.
  void (*add_head)(components::Component&, const EncoderConfig&, const keys::Shapes&) = nullptr;
};

EncoderFamily clip();
EncoderFamily pixtral();
EncoderFamily siglip();
EncoderFamily vit();

inline const std::vector<EncoderFamily>& encoder_families() {
  static const std::vector all{clip(), pixtral(), siglip(), vit()};
  return all;
}

// Returns null if there is no such family.
template <typename Kind>
const Kind* family_named(const std::vector<Kind>& all, const std::string& model_type) {
  const auto found = std::ranges::find(all, model_type, &Kind::model_type);
  return found != all.end() ? &*found : nullptr;
}

// Joins the model types for Option::one_of.
template <typename Kind>
std::string choices_of(const std::vector<Kind>& all) {
  std::string choices;
  for (const Kind& family : all) choices += rt::text(choices.empty() ? "" : "|", family.model_type);
  return choices;
}

}  // namespace vlm
