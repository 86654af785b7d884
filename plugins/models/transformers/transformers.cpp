#include "transformers.h"

#include "language/json_files.h"
#include "language/preparer.h"
#include "language/sampler.h"
#include "language/tokenizer.h"
#include "tracing.h"

namespace transformers {

using rt::Tensor;

// ---- Training ----

void Traced::count_work(const rt::SampleView& sample, std::span<rt_unit_work> units) const {
  if (graph_.head) units[graph_.units.size() - 1].rows = static_cast<double>(count_scored(sample));
}

Tensor Traced::scaled(const Tensor& hidden) const {
  return graph_.head->scale == 1 ? hidden : hidden * graph_.head->scale;
}

void Traced::forward(const rt::Pass& pass) const {
  const rt::BatchField field = pass[ids()];
  Interpreter interpreter(graph_, operators_, pass, {tokens(pass), field.sizes(), field.tensor()});
  interpreter.run();
  if (pass.unit() + 1 < std::ssize(graph_.units)) return;
  const Scored answers = scored(pass);
  const Tensor rows = answers.rows.filter(interpreter.result());
  if (!graph_.head) return add_loss_of_logits(answers, rows);
  add_loss(answers, scaled(rows), head(), graph_.head->softcap);
}

// ---- Declarations ----

Traced::Traced(const rt::Options& options, rt_blueprint* handle)
    : Model(name, options, handle),
      config_(options),
      graph_(obtain_graph(*this, config_)),
      operators_(find_operators(graph_)) {
  add_files();
  add_fields_and_terms(graph_.id_limit, graph_.label_limit);
  for (const Weight& weight : graph_.parameters) declare(weight);
  add_units();
  if (graph_.head) {
    const Weight& weight = graph_.parameters[graph_.head->weight];
    describe_head(head().weight, weight.tied_names.empty()
                                     ? std::nullopt
                                     : std::optional(TiedHead{weight.tied_names.back(),
                                                              weight.tied_names.back()}));
  } else {
    add_property("lora.task_type", "CAUSAL_LM");
  }
  if (graph_.max_length < graph_.context_length)
    rt::log("samples may have at most ", graph_.max_length, " tokens, since ",
            graph_.length_reason);
  if (!graph_.is_packed()) {
    add_property(RT_PROPERTY_MIXES_ROWS, graph_.mixes_rows);
    rt::log(graph_.class_name, " runs sample by sample, since ", graph_.mixes_rows);
  }
}

void Traced::declare(const Weight& weight) {
  if (!weight.init && !config_.source.has("from"))
    config_.source.refuse(
        "config", "the tracer cannot tell how ", weight.name,
        " is initialized; save a new model from Python, and name it in model.from");
  rt::ParameterSpec spec{weight.name, weight.shape.empty() ? rt::Shape{1} : weight.shape};
  spec.init = {weight.init.value_or(RT_INIT_CONSTANT), weight.scale, weight.values};
  spec.export_names = {weight.stored_names[0]};
  spec.loaded_name = weight.name;
  for (const auto& [dimension, segment, size, granule] : weight.segments)
    spec.segments.push_back({dimension, segment.c_str(), size, granule});
  for (const auto& [is_set, flag] : {std::pair(weight.is_frozen, RT_PARAMETER_FROZEN),
                                     {weight.is_float32, RT_PARAMETER_FLOAT32},
                                     {weight.is_transposed, RT_PARAMETER_TRANSPOSED},
                                     {weight.shape.empty(), RT_PARAMETER_SCALAR}})
    spec.flags |= is_set ? flag : 0;
  if (weight.zero_row >= 0) spec.zero_row = weight.zero_row;
  add_parameter(spec);
  if (!weight.style.empty()) add_property(("tensor_parallel." + weight.name).c_str(), weight.style);
}

void Traced::add_units() {
  for (const Unit& unit : graph_.units) {
    const bool is_last = &unit == &graph_.units.back();
    rt::UnitSpec spec{.name = unit.name,
                      .flops_per_token = unit.flops_per_token,
                      .flops_per_token_pair = unit.flops_per_token_pair};
    if (!is_last && &unit != &graph_.units.front()) spec.flags = RT_UNIT_BLOCK;
    if (is_last && graph_.head)
      spec.flops_per_token +=
          2 * static_cast<double>(rt::element_count(graph_.parameters[graph_.head->weight].shape));
    for (const int32_t index : unit.parameters) spec.parameters.push_back({index});
    for (const Carried& carried : unit.reads) spec.reads.push_back(carried.key);
    for (const Carried& carried : unit.writes) spec.writes.push_back(carried.key);
    add_unit(spec, [this](const rt::Pass& pass) { forward(pass); });
  }
  add_preparer_unit();
}

void Traced::add_files() {
  Json exported = config_.values;
  language::write_system_prompt(language::read_system_prompt(config_.source, config_.stored),
                                exported);
  add_export_file("config.json", language::pretty(exported));
  for (const auto& [file, text] : config_.code) add_export_file(file.c_str(), text);

  // With other files than the tracer saw, such as a checkpoint's, the kit follows their class.
  std::optional<language::BuiltTokenizer> built;
  if (graph_.tokenizer && graph_.tokenizer_hash == config_.tokenizer_hash) {
    const auto& [refusal, parts, named_tokens, padding_side] = *graph_.tokenizer;
    if (!refusal.empty() && config_.source.has("tokenizer"))
      config_.source.refuse("tokenizer", "it cannot be used, since ", refusal,
                            "; name a folder with a tokenizer.json that transformers loads");
    if (!refusal.empty()) {
      return rt::warn("the model's tokenizer is not used, since ", refusal,
                      "; only token ids can be read, and exports get no tokenizer");
    }
    built = {parts, named_tokens, padding_side};
  }
  language::add_tokenizer(*this, config_.source, config_.stored, built);
}

// ---- Published weights ----

Tensor Traced::import_parameter(const rt::Archive& archive, rt::Parameter parameter) const {
  const Weight& weight = graph_.parameters[parameter.index];
  Tensor found;
  std::string found_name;
  for (const std::string& stored_name : weight.stored_names) {
    const Tensor stored = archive.read(stored_name);
    if (stored && found && !rt::equal(rt::to(stored, found.dtype()), found)) {
      config_.source.refuse("from", "its config ties ", stored_name, " to ", found_name,
                            ", but the files have different values for them; set "
                            R"(model.config_overrides to {"tie_word_embeddings": false})");
    }
    if (stored && !found) std::tie(found, found_name) = std::pair(stored, stored_name);
  }
  // Files leave out tables that the model computes, such as sinusoidal positions.
  if (!found && weight.is_frozen && weight.init == RT_INIT_VALUES && weight.shape.size() == 2)
    return Tensor::of(weight.values, weight.shape).in_main_memory();
  if (!found) return found;
  if (weight.shape.empty() && found.numel() == 1) return rt::reshape(found, {1});
  return weight.is_transposed && found.shape().size() == 2 ? rt::permute(found, {1, 0}) : found;
}

bool Traced::ignores_stored(std::string_view stored_name) const {
  const std::string text = rt::tokenizers::to_valid_utf8(stored_name);
  return std::ranges::any_of(graph_.ignored_names, [&](const rt::tokenizers::Regex& pattern) {
    return !pattern.matches(text).empty();
  });
}

}  // namespace transformers

RT_MODEL_PLUGIN(transformers::Traced)
