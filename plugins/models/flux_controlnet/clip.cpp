// CLIP's text encoder. Flux uses only its hidden state at the first end token.
#include "components/layer.h"
#include "encoders.h"
#include "keys/upstream.h"

namespace flux {
namespace {

using rt::Pass;
using rt::Tensor;

// Holds the rows up to each caption's end token. Attention is causal, so later rows do not matter.
struct Captions {
  Captions(const Pass& pass, rt::Field field, int64_t end_id) {
    constexpr int64_t kLegacyEndId = 2;  // in old configs, this means the largest id
    const rt::BatchField all = pass[field];
    std::span<const int64_t> rest = all.values<int64_t>();
    for (const int64_t length : all.sizes()) {
      const std::span caption = rest.first(length);
      rest = rest.subspan(length);
      const auto end = end_id == kLegacyEndId ? std::ranges::max_element(caption)
                                              : std::ranges::find(caption, end_id);
      if (length > 0 && end == caption.end())
        rt::refuse("a sample's clip_ids lack the end token, ", end_id);
      lengths.push_back(length > 0 ? end - caption.begin() + 1 : 0);
      for (int64_t place = 0; place < lengths.back(); ++place) {
        ids.push_back(caption[place]);
        positions.push_back(place);
        is_end.push_back(place + 1 == lengths.back() ? 1 : 0);
      }
    }
  }
  rt::Stream rows(const Pass& pass) const { return pass.stream("clip", lengths); }

  std::vector<int64_t> lengths, ids, positions;
  std::vector<uint8_t> is_end;
};

}  // namespace

rt::Field add_clip(rt::Model& model, const Config& config) {
  const keys::JsonConfig file(config.source, "clip_from",
                              keys::folder_of(*config.clip_path) / "config.json");
  const bool is_whole = file.family("model_type", {"clip", "clip_text_model"}) == "clip";
  const keys::JsonConfig stored = is_whole ? keys::clip_part(file, "text_config") : file;
  if (!is_whole) stored.require("num_attention_heads");
  stored.expect({{"model_type", "clip_text_model"}, {"hidden_act", {"quick_gelu", "gelu"}}});
  const auto size_of = [&](const char* name, int64_t absent) {
    const keys::Json* value = stored.find(keys::size(name, ""));
    return value != nullptr ? value->get<int64_t>() : absent;
  };
  const int64_t width = size_of("hidden_size", 512), heads = size_of("num_attention_heads", 8);
  const components::LayerSpec spec{
      width,
      heads,
      heads,
      width / heads,
      size_of("intermediate_size", 2048),
      RT_NORM_LAYER,
      stored.get("layer_norm_eps", 1e-5),
      stored.get<std::string>("hidden_act", "") == "gelu" ? RT_GELU : RT_QUICK_GELU,
      true,
      true,
      true};
  if (width % heads != 0)
    stored.refuse("has a hidden_size that is not a multiple of num_attention_heads");
  const int64_t vocabulary = size_of("vocab_size", 49408);
  const int64_t length = size_of("max_position_embeddings", 77),
                end_id = stored.get<int64_t>("eos_token_id", 49407);
  const int64_t layers = size_of("num_hidden_layers", 12);
  // The encoder is frozen and has no dropout, and its projection is not used.
  keys::finish_transformers(
      stored, "attention_dropout dropout initializer_factor initializer_range projection_dim");
  if (width != config.base.pooled_projection_dim)
    stored.refuse(rt::text("has hidden_size = ", width, ", but model.pooled_projection_dim is ",
                           config.base.pooled_projection_dim));
  const rt::Field ids = model.add_field({"clip_ids",
                                         RT_INT64,
                                         {{"clip_caption", length}},
                                         vocabulary,
                                         RT_FIELD_OPTIONAL | RT_FIELD_ALTERNATIVE});
  model.add_property("clip_ids.tokenizer", config.clip_tokenizer);
  model.add_property("clip_ids.length", rt::text(length));

  components::Component part(model, "text_encoder", components::kFrozen);
  const rt::Init init = rt::Init::normal(0.02);
  const rt::Parameter tokens =
      part.add("embeddings.token_embedding.weight", {vocabulary, width}, init);
  const rt::Parameter positions =
      part.add("embeddings.position_embedding.weight", {length, width}, init);
  model.add_unit(
      {"text_encoder.embeddings", part.take_added(), {}, {"clip"}}, [=](const Pass& pass) {
        const Captions captions(pass, ids, end_id);
        if (std::ranges::count(captions.positions, length) > 0)
          rt::refuse("a sample's clip_ids have their end token after CLIP's ", length,
                     " positions; truncate them");
        const auto look_up = [&](const std::vector<int64_t>& values, rt::Parameter table) {
          return rt::embedding(captions.rows(pass), Tensor::of(values, {std::ssize(values)}),
                               table);
        };
        pass.write("clip", look_up(captions.ids, tokens) + look_up(captions.positions, positions));
      });

  for (int64_t index = 0; index < layers; ++index) {
    const std::string name = rt::text("encoder.layers.", index);
    const components::Layer layer(part, name, components::kClipNames, spec);
    model.add_unit({"text_encoder." + name,
                    part.take_added(),
                    {"clip"},
                    {"clip"},
                    layer.flops_per_row(),
                    static_cast<double>(2 * width)},
                   [=](const Pass& pass) {
                     pass.write("clip", layer(Captions(pass, ids, end_id).rows(pass),
                                              pass.read("clip"), {.causal = true}));
                   });
  }

  const rt::Norm norm = part.norm("final_layer_norm", RT_NORM_LAYER, width, spec.eps);
  model.add_unit({"text_encoder.final_layer_norm", part.take_added(), {"clip"}, {"clip"}},
                 [=](const Pass& pass) {
                   const Captions captions(pass, ids, end_id);
                   const rt::Stream ends = captions.rows(pass).select("clip ends", captions.is_end);
                   pass.write("clip",
                              ends.whole(rt::norm(ends, ends.filter(pass.read("clip")), norm)));
                 });
  part.start_from("clip_from", config.clip_path);
  return ids;
}

}  // namespace flux
