#include "vlm.h"

#include "names.h"
#include "preparer.h"
#include "processor_files.h"
#include "sampler.h"

namespace vlm {
namespace {

using rt::Pass;
using rt::Stream;
using rt::Tensor;

constexpr components::LayerNames kLayerNames{
    "input_layernorm",  "self_attn.q_proj",         "self_attn.k_proj", "self_attn.v_proj",
    "self_attn.o_proj", "post_attention_layernorm", "mlp.gate_proj",    "mlp.up_proj",
    "mlp.down_proj",    "self_attn.q_norm",         "self_attn.k_norm"};

// A sample's first label has nothing before it to predict it.
int64_t count_answers(std::span<const int64_t> labels) {
  return labels.empty() ? 0 : std::ranges::count_if(labels.subspan(1), [](int64_t label) {
    return label != RT_IGNORED_LABEL;
  });
}

}  // namespace

// ---- Training ----

rt::Counts Vlm::count(const rt::SampleView& sample) const {
  const std::span<const int64_t> ids = rt::elements<int64_t>(sample[ids_]);
  if (vision_ != nullptr) vision_->check(sample);
  const int64_t answers = count_answers(rt::elements<int64_t>(sample[labels_]));
  rt::Counts counts{std::ssize(ids), {loss_per_token_ ? answers : std::min<int64_t>(answers, 1)}};
  if (z_loss_coeff_ > 0) counts.terms.push_back(std::max<int64_t>(std::ssize(ids) - 1, 0));
  return counts;
}

void Vlm::count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
  if (vision_ != nullptr) vision_->count_work(sample, units.first(embedding_unit_));
  rt_unit_work& head = units[embedding_unit_ + sizes_.num_hidden_layers + 1];
  head.rows = z_loss_coeff_ > 0
                  ? std::max(head.rows - 1, 0.0)
                  : static_cast<double>(count_answers(rt::elements<int64_t>(sample[labels_])));
  if (layers_.empty()) return;
  rt_unit_work& last = units[embedding_unit_ + sizes_.num_hidden_layers];
  last.rows = head.rows + (last.rows - head.rows) * layers_.back().share_before_attention();
}

std::pair<Stream, Stream> Vlm::slots_and_text(const Pass& pass) const {
  const std::vector<int64_t> placeholders = vision_->placeholders();
  std::vector<uint8_t> is_slot, is_text;
  const rt::BatchField ids = pass[ids_];
  for (const int64_t id : ids.values<int64_t>()) {
    is_slot.push_back(std::ranges::count(placeholders, id) > 0 ? 1 : 0);
    is_text.push_back(1 - is_slot.back());
  }
  return {tokens(pass).select("slots", is_slot), tokens(pass).select("text", is_text)};
}

void Vlm::embed(const Pass& pass) const {
  const Stream rows = tokens(pass);
  Tensor x = rt::embedding(rows, pass[ids_].tensor(), table_, sizes_.pad_token_id);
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

void Vlm::run_layer(const Pass& pass, int64_t layer) const {
  std::optional<Stream> wanted;
  if (layer + 1 == sizes_.num_hidden_layers && task() != "sample") wanted = scored(pass).rows;
  Tensor x = layers_[layer](tokens(pass), pass.read("x"),
                            attention_of(pass, layer, sizes_.rotary.mrope != Mrope::kNone), wanted);
  if (vision_ != nullptr && layer < vision_->deepstack_count()) {
    const auto [slots, text] = slots_and_text(pass);
    const Tensor added =
        rt::join(slots, slots.take(pass.read(deepstack_key(layer).c_str())), text,
                 text.take(rt::zeros({text.info().whole_rows, sizes_.hidden_size}, x.dtype())));
    x = x + (wanted ? wanted->filter(added) : added);
  }
  pass.write("x", x);
}

// After the last attention, only the rows that affect the loss are computed: those before an answer
// token, or with a z-loss all that have a next token.
Vlm::Scored Vlm::scored(const Pass& pass) const {
  const rt::BatchField field = pass[labels_];
  std::span<const int64_t> rest = field.values<int64_t>();
  std::vector<uint8_t> is_scored;
  std::vector<int64_t> targets;
  std::vector<float> weights;
  for (const int64_t length : field.sizes()) {
    const std::span labels = rest.first(length);
    rest = rest.subspan(length);
    const float weight =
        loss_per_token_ ? 1 : 1 / static_cast<float>(std::max<int64_t>(count_answers(labels), 1));
    for (int64_t next = 1; next <= length; ++next) {
      const bool is_answer = next < length && labels[next] != RT_IGNORED_LABEL;
      is_scored.push_back(is_answer || (next < length && z_loss_coeff_ > 0) ? 1 : 0);
      if (is_scored.back() == 0) continue;
      targets.push_back(is_answer ? labels[next] : 0);
      weights.push_back(is_answer ? weight : 0);
    }
  }
  return {tokens(pass).select("scored", is_scored), std::move(targets), std::move(weights)};
}

void Vlm::score(const Pass& pass) const {
  const auto [rows, targets, weights] = scored(pass);
  const Tensor x = rt::norm(rows, pass.read("x"), last_norm_);
  const Tensor row_weights = rows.take(as_tensor(weights));
  if (z_loss_coeff_ == 0)
    return rt::add_cross_entropy(loss_, rows, x, head_, as_tensor(targets), row_weights);
  const Tensor parts =
      rt::linear_cross_entropy(rows, x, head_, as_tensor(targets), /*in_parts=*/true);
  const Tensor log_sum = rt::select(parts, 1, 0);
  pass.add_loss(loss_, rows, (log_sum - rt::select(parts, 1, 1)) * row_weights);
  pass.add_loss(z_loss_, rows, log_sum * log_sum);
}

// ---- Generation ----

Tensor Vlm::logits_of(const Pass& pass, const Tensor& x) const {
  return rt::to(rt::linear(pass.samples(), rt::norm(pass.samples(), x, last_norm_), head_),
                RT_FLOAT32);
}

Tensor Vlm::read_prompts(const rt::Batch& batch, std::vector<int64_t>& positions) const {
  batch.run_units(0, unit_count() - 1);
  Tensor logits;
  batch.run(unit_count() - 1, [&](const Pass& pass) {
    const std::vector<int64_t> lengths = pass[ids_].sizes();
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
    : Model(handle),
      blueprint(handle),
      config_(options),
      loss_per_token_(options.get<bool>("loss_per_token")),
      z_loss_coeff_(options.get<double>("z_loss_coeff")),
      decoder_(*this, kDecoderPart, 0) {
  read_processor_files(*this, blueprint, config_);
  const rt_dimension length{"length", 1024};
  ids_ = add_field({"input_ids", RT_INT64, {length}, sizes_.vocab_size});
  labels_ = add_field({"labels", RT_INT64, {length}, sizes_.vocab_size, RT_FIELD_LABELS});
  loss_ = add_term("next_token", RT_TERM_CROSS_ENTROPY);
  if (z_loss_coeff_ > 0) z_loss_ = add_term("z", 0, z_loss_coeff_);
  if (vision_ != nullptr) vision_->declare(*this, ids_);
  add_decoder();
  if (vision_ != nullptr) vision_->choose_sources(decoder_);
  describe_head();
  if (task() == "prepare") add_unit({"fields"}, {});  // the preparer runs it
  add_export_file("config.json", config_.to_json());
}

void Vlm::add_decoder() {
  if (vision_ != nullptr)
    decoder_.adjust = [this](const std::string& /*name*/, rt::ParameterSpec& spec) {
      vision_->name(spec);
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

  const int64_t queries = sizes_.num_attention_heads * sizes_.head_dim;
  for (int64_t layer = 0; layer < sizes_.num_hidden_layers; ++layer) {
    layers_.emplace_back(decoder_, rt::text("model.layers.", layer), kLayerNames,
                         sizes_.layer_spec(layer));
    std::vector<std::string> reads{"x", "cos", "sin"};
    if (vision_ != nullptr && layer < vision_->deepstack_count())
      reads.push_back(deepstack_key(layer));
    add_unit({.name = rt::text(kDecoderPart, ".layers.", layer),
              .parameters = decoder_.take_added(),
              .reads = reads,
              .writes = {"x"},
              .flops_per_token = layers_.back().flops_per_row(),
              .flops_per_token_pair = static_cast<double>(2 * queries),
              .flags = RT_UNIT_BLOCK},
             [this, layer](const Pass& pass) { run_layer(pass, layer); });
  }

  last_norm_ = decoder_.norm("model.norm", RT_NORM_RMS, width, sizes_.rms_norm_eps);
  head_.weight = sizes_.tie_word_embeddings ? table_ : add_table(kHead);
  add_unit({.name = rt::text(kDecoderPart, ".lm_head"),
            .parameters = {last_norm_.weight, head_.weight},
            .reads = {"x"},
            .flops_per_token = static_cast<double>(2 * width * vocabulary)},
           [this](const Pass& pass) { score(pass); });
}

void Vlm::describe_head() {
  const std::string stored = declaration(head_.weight).name;
  add_property("output.head", stored);
  add_property("lora.task_type", "CAUSAL_LM");
  if (sizes_.tie_word_embeddings)
    add_property(("lora.tied." + stored).c_str(), rt::text(kDecoderPart, ".", kHead, " ", kHead));
}

Tensor Vlm::import_parameter(const rt::Archive& archive, rt::Parameter parameter) const {
  return read_published(config_, archive, declaration(parameter));
}

bool Vlm::ignores_stored(std::string_view stored_name) {
  return is_unused(stored_name);
}

}  // namespace vlm

RT_MODEL_PLUGIN(vlm::Vlm)
