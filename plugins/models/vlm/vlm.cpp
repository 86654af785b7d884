#include "vlm.h"

#include "experts/stored.h"
#include "language/preparer.h"
#include "language/sampler.h"
#include "names.h"
#include "processor_files.h"

namespace vlm {
namespace {

using rt::Pass;
using rt::Stream;
using rt::Tensor;

constexpr components::LayerNames kLayerNames{
    "input_layernorm",  "self_attn.q_proj",         "self_attn.k_proj", "self_attn.v_proj",
    "self_attn.o_proj", "post_attention_layernorm", "mlp.gate_proj",    "mlp.up_proj",
    "mlp.down_proj",    "self_attn.q_norm",         "self_attn.k_norm"};

}  // namespace

// ---- Training ----

rt::Counts Vlm::count(const rt::SampleView& sample) const {
  if (vision_ != nullptr) vision_->check(sample);
  rt::Counts counts = Model::count(sample);
  if (mixtures_) mixtures_->count(counts);
  return counts;
}

void Vlm::count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
  if (vision_ != nullptr) vision_->count_work(sample, units.first(embedding_unit_));
  rt_unit_work& head = units[embedding_unit_ + sizes_.num_hidden_layers + 1];
  head.rows = static_cast<double>(count_scored(sample));
  if (layers_.empty() || sizes_.experts.is_sparse(sizes_.num_hidden_layers - 1)) return;
  rt_unit_work& last = units[embedding_unit_ + sizes_.num_hidden_layers];
  last.rows = head.rows + (last.rows - head.rows) * layers_.back().share_before_attention();
}

std::pair<Stream, Stream> Vlm::slots_and_text(const Pass& pass) const {
  const std::vector<int64_t> placeholders = vision_->placeholders();
  std::vector<uint8_t> is_slot, is_text;
  const rt::BatchField field = pass[ids()];
  for (const int64_t id : field.values<int64_t>()) {
    is_slot.push_back(std::ranges::count(placeholders, id) > 0 ? 1 : 0);
    is_text.push_back(1 - is_slot.back());
  }
  return {tokens(pass).select("slots", is_slot), tokens(pass).select("text", is_text)};
}

void Vlm::embed(const Pass& pass) const {
  const Stream rows = tokens(pass);
  Tensor x = rt::embedding(rows, pass[ids()].tensor(), table_, sizes_.pad_token_id);
  std::optional<Positions> positions;
  if (vision_ != nullptr) {
    const auto [slots, text] = slots_and_text(pass);
    x = rt::join(slots, slots.take(pass.read("features")), text, text.filter(x));
    positions = vision_->positions(pass);
  }
  pass.write("x", x);
  sizes_.rotary.write_tables(pass, sizes_.head_dim,
                             positions ? Tensor::of(positions->values, {rows.info().whole_rows, 3})
                                       : rt::arange(rows.info().longest_sample, RT_FLOAT32));
}

// The rotary tables have a row for each token, or else for each position.
rt::Attention Vlm::attention_of(const Pass& pass, int64_t layer, bool has_row_tables) const {
  const Tensor cos = pass.read("cos");
  return {.cos = cos,
          .sin = pass.read("sin"),
          .table_rows = has_row_tables ? rt::arange(cos.size(0), RT_INT64) : Tensor(),
          .causal = true,
          .window = sizes_.window_of(layer)};
}

// After the last attention, only the rows that affect the loss are computed. Experts are balanced
// over all rows, so they get the others too.
void Vlm::run_layer(const Pass& pass, int64_t layer) const {
  std::optional<Stream> wanted;
  if (layer + 1 == sizes_.num_hidden_layers && task() != "sample") wanted = scored(pass).rows;
  const bool is_sparse = sizes_.experts.is_sparse(layer);
  Tensor x = layers_[layer](tokens(pass), pass.read("x"),
                            attention_of(pass, layer, sizes_.rotary.mrope != Mrope::kNone),
                            is_sparse ? std::nullopt : wanted);
  if (is_sparse && wanted) x = wanted->filter(x);
  if (vision_ != nullptr && layer < vision_->deepstack_count()) {
    const auto [slots, text] = slots_and_text(pass);
    const Tensor added =
        rt::join(slots, slots.take(pass.read(deepstack_key(layer).c_str())), text,
                 text.take(rt::zeros({text.info().whole_rows, sizes_.hidden_size}, x.dtype())));
    x = x + (wanted ? wanted->filter(added) : added);
  }
  pass.write("x", x);
}

void Vlm::score(const Pass& pass) const {
  const Scored wanted = scored(pass);
  add_loss(wanted, rt::norm(wanted.rows, pass.read("x"), last_norm_), head_);
}

// ---- Generation ----

class Vlm::CachedGeneration final : public language::Generation {
 public:
  CachedGeneration(const Vlm& model, const rt::Batch& batch) : model_(model), batch_(batch) {}

  Tensor first() override { return model_.read_prompts(batch_, positions_); }
  Tensor next(const std::vector<int64_t>& samples, const std::vector<int64_t>& ids) override {
    return model_.read_tokens(batch_, samples, ids, positions_);
  }

 private:
  const Vlm& model_;
  const rt::Batch& batch_;
  std::vector<int64_t> positions_;
};

std::unique_ptr<language::Generation> Vlm::generate(const rt::Batch& batch) const {
  return std::make_unique<CachedGeneration>(*this, batch);
}

Tensor Vlm::logits_of(const Pass& pass, const Tensor& x) const {
  return rt::to(rt::linear(pass.samples(), rt::norm(pass.samples(), x, last_norm_), head_),
                RT_FLOAT32);
}

Tensor Vlm::read_prompts(const rt::Batch& batch, std::vector<int64_t>& positions) const {
  batch.run_units(0, unit_count() - 1);
  Tensor logits;
  batch.run(unit_count() - 1, [&](const Pass& pass) {
    const std::vector<int64_t> lengths = pass[ids()].sizes();
    const auto multimodal = vision_ != nullptr ? vision_->positions(pass) : std::nullopt;
    positions = multimodal ? multimodal->ends : lengths;
    std::vector<int64_t> last_rows(lengths.size());
    std::inclusive_scan(lengths.begin(), lengths.end(), last_rows.begin(), std::plus(),
                        int64_t{-1});
    logits = logits_of(pass, rt::index_select(pass.read("x"), 0, as_tensor(last_rows)));
  });
  return logits;
}

Tensor Vlm::read_tokens(const rt::Batch& batch, const std::vector<int64_t>& samples,
                        const std::vector<int64_t>& ids, std::vector<int64_t>& positions) const {
  std::vector<int64_t> lengths(positions.size());
  std::vector<float> places;
  for (const int64_t sample : samples) {
    lengths[sample] = 1;
    places.push_back(static_cast<float>(positions[sample]++));
  }
  // Samples only ever leave, so their number identifies the stream.
  const std::string stream = rt::text("next of ", samples.size());
  const auto next = [&](const Pass& pass) { return pass.stream(stream.c_str(), lengths); };
  batch.run(embedding_unit_, [&](const Pass& pass) {
    pass.write("x", rt::embedding(next(pass), as_tensor(ids), table_));
    sizes_.rotary.write_tables(pass, sizes_.head_dim, as_tensor(places));
  });
  for (int32_t layer = 0; layer < sizes_.num_hidden_layers; ++layer) {
    batch.run(embedding_unit_ + 1 + layer, [&](const Pass& pass) {
      pass.write("x", layers_[layer](next(pass), pass.read("x"),
                                     attention_of(pass, layer, /*has_row_tables=*/true)));
    });
  }
  Tensor logits;
  batch.run(unit_count() - 1, [&](const Pass& pass) { logits = logits_of(pass, pass.read("x")); });
  return logits;
}

// ---- Declarations ----

Vlm::Vlm(const rt::Options& options, rt_blueprint* handle)
    : Model(name, options, handle), config_(options), decoder_(*this, kDecoderPart, 0) {
  read_processor_files(*this, config_);
  add_fields_and_terms(sizes_.vocab_size, sizes_.vocab_size);
  if (vision_ != nullptr) vision_->declare(*this, ids());
  add_decoder();
  if (vision_ != nullptr) vision_->choose_sources(decoder_);
  const TiedHead tied{rt::text(kDecoderPart, ".", kHead), kHead};
  describe_head(head_.weight, sizes_.tie_word_embeddings ? std::optional(tied) : std::nullopt);
  add_preparer_unit();
  add_export_file("config.json", config_.to_json());
}

void Vlm::add_decoder() {
  decoder_.adjust = [this](const std::string& /*name*/, rt::ParameterSpec& spec) {
    if (vision_ != nullptr) vision_->name(spec);
    choose_stored_form(sizes_, spec);
  };
  const int64_t width = sizes_.hidden_size, vocabulary = sizes_.vocab_size;
  const auto add_table = [&](const char* table) {
    return decoder_.add(table, {vocabulary, width}, rt::Init::normal(sizes_.initializer_range),
                        {{0, "vocab", vocabulary, 1}});
  };
  table_ = add_table(kEmbedding);
  embedding_unit_ = unit_count();
  add_unit({rt::text(kDecoderPart, ".embed_tokens"),
            decoder_.take_added(),
            std::vector<std::string>(vision_ != nullptr ? 1 : 0, "features"),
            {"x", "cos", "sin"}},
           [this](const Pass& pass) { embed(pass); });

  for (int64_t layer = 0; layer < sizes_.num_hidden_layers; ++layer) add_layer(layer);

  last_norm_ = decoder_.norm("model.norm", RT_NORM_RMS, width, sizes_.rms_norm_eps);
  head_.weight = sizes_.tie_word_embeddings ? table_ : add_table(kHead);
  add_unit({.name = rt::text(kDecoderPart, ".lm_head"),
            .parameters = {last_norm_.weight, head_.weight},
            .reads = {"x"},
            .flops_per_token = static_cast<double>(2 * width * vocabulary)},
           [this](const Pass& pass) { score(pass); });
}

void Vlm::add_layer(int64_t layer) {
  std::function<components::FeedForward()> add_mixture;
  if (sizes_.experts.is_sparse(layer)) {
    if (!mixtures_) mixtures_.emplace(*this, sizes_, ids());
    add_mixture = std::bind_front(&Mixtures::add, &*mixtures_, std::ref(decoder_), layer);
  }
  layers_.emplace_back(decoder_, rt::text("model.layers.", layer), kLayerNames,
                       sizes_.layer_spec(layer), add_mixture);
  std::vector<std::string> reads{"x", "cos", "sin"};
  if (vision_ != nullptr && layer < vision_->deepstack_count())
    reads.push_back(deepstack_key(layer));
  add_unit({.name = rt::text(kDecoderPart, ".layers.", layer),
            .parameters = decoder_.take_added(),
            .reads = reads,
            .writes = {"x"},
            .flops_per_token = layers_.back().flops_per_row(),
            .flops_per_token_pair =
                static_cast<double>(2 * sizes_.num_attention_heads * sizes_.head_dim),
            .flags = RT_UNIT_BLOCK},
           [this, layer](const Pass& pass) { run_layer(pass, layer); });
}

Tensor Vlm::import_parameter(const rt::Archive& archive, rt::Parameter parameter) const {
  return read_published(config_, archive, declaration(parameter));
}

Tensor Vlm::import_part(const rt::Archive& archive, rt::Parameter stack, int32_t part) const {
  return read_expert(sizes_, archive, declaration(stack).name, part);
}

bool Vlm::ignores_stored(std::string_view stored_name) {
  return is_unused(stored_name);
}

}  // namespace vlm

RT_MODEL_PLUGIN(vlm::Vlm)
