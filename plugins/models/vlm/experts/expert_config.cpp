#include "experts/expert_config.h"

#include <ranges>

#include "config.h"

namespace vlm {
namespace {

using keys::Json;
using keys::size;
using rt::Option;

constexpr const char *kExpertCount = "num_experts", *kScoring = "scoring_func";
constexpr const char *kAuxLoss = "aux_loss_coeff", *kBiasRate = "router_bias_update_rate";
constexpr std::array<std::string_view, 3> kSigmoidKeys{"n_group", "topk_group",
                                                       "routed_scaling_factor"};
constexpr double kDefaultCoefficient = 1e-3, kDefaultBiasRate = 1e-3;

// transformers would ignore a router that the family lacks, and load another network. It stops at
// an activation that it does not know.
constexpr const char* kForeignActivation = "silu, with a sigmoid router that needs runtime";

const keys::Table<ExpertConfig> kExperts{{
    {size(kExpertCount, "The routed experts of each sparse block").at_most(1 << 12),
     &ExpertConfig::num_experts},
    {size("num_experts_per_tok", "The experts that each token chooses"),
     &ExpertConfig::num_experts_per_tok},
    {size("moe_intermediate_size", "An expert's hidden size. Mixtral's is intermediate_size"),
     &ExpertConfig::moe_intermediate_size},
    {size("shared_expert_intermediate_size", "For qwen2_moe: the shared expert's hidden size"),
     &ExpertConfig::shared_expert_intermediate_size},
    {size("n_shared_experts", "For dots1: the shared expert's hidden size, in routed experts")
         .at_most(1 << 6),
     &ExpertConfig::n_shared_experts},
    {layer_count("decoder_sparse_step", "For Qwen: one block in this many has experts"),
     &ExpertConfig::decoder_sparse_step},
    {layer_count("mlp_only_layers", "For Qwen: blocks without experts, counted from 0")
         .at_least(0)
         .list(),
     &ExpertConfig::mlp_only_layers},
    {layer_count("first_k_dense_replace", "For dots1: the first block with experts").at_least(0),
     &ExpertConfig::first_k_dense_replace},
    {Option::boolean("norm_topk_prob", "Scale the weights of a token's experts to a sum of 1"),
     &ExpertConfig::norm_topk_prob},
    {keys::probability("router_jitter_noise",
                       "For mixtral: in training, scale each input of the experts by a random "
                       "factor within this of 1"),
     &ExpertConfig::router_jitter_noise},
    {Option::string(kScoring,
                    "The router. sigmoid is DeepSeek-V3's, with groups and a balancing bias")
         .one_of("softmax|sigmoid"),
     &ExpertConfig::scoring_func},
    {size("n_group", "For the sigmoid router: the groups of consecutive experts"),
     &ExpertConfig::n_group},
    {size("topk_group", "For the sigmoid router: the groups that a token may choose from"),
     &ExpertConfig::topk_group},
    {Option::real("routed_scaling_factor",
                  "For the sigmoid router: a factor on the experts' weights")
         .above(0),
     &ExpertConfig::routed_scaling_factor},
}};

bool has_own_sigmoid(const Family& family) {
  return family.experts.fixed.value(kScoring, "") == "sigmoid";
}

// transformers does not take null for the default.
void refuse_null(const keys::JsonConfig& stored, const char* key) {
  if (stored.values().contains(key) && stored.values().at(key).is_null())
    stored.refuse(
        rt::text("has ", key, " = null; give it the value that the model was trained with"));
}

// Returns the file's number of experts. transformers takes it under several keys.
std::optional<int64_t> stored_count(const keys::JsonConfig& stored, const Family& family) {
  std::optional<int64_t> count;
  for (const char* key : family.experts.count_keys) {
    refuse_null(stored, key);
    const Json* value = stored.find(size(key, "").at_most(1 << 12));
    if (value != nullptr && count && *value != *count)
      stored.refuse(
          rt::text("has ", key, " = ", *value, ", but ", *count, " experts under another key"));
    if (value != nullptr) count = *value;
  }
  return count;
}

}  // namespace

std::vector<Option> ExpertConfig::append_to(std::vector<Option> options) {
  options = kExperts.append_to(std::move(options));
  options.push_back(Option::real(kAuxLoss,
                                 "The weight of the experts' balancing loss. Default: the config's "
                                 "router_aux_loss_coef if it sets output_router_logits, else 0")
                        .at_least(0));
  options.push_back(
      Option::real(
          kBiasRate,
          "For the sigmoid router: how far each step moves its balancing bias. Default: 0.001")
          .at_least(0)
          .at_most(1));
  return options;
}

bool ExpertConfig::takes(const Family& family, const std::string& key) const {
  if (!family.has_experts() || family.experts.fixed.contains(key)) return false;
  return family.experts.defaults.contains(key) || key == kScoring || key == kAuxLoss ||
         (has_sigmoid_router() && (key == kBiasRate || std::ranges::count(kSigmoidKeys, key) > 0));
}

void ExpertConfig::read(const Family& family, const keys::JsonConfig* stored,
                        const rt::Options& options) {
  *this = {};
  kExperts.read(family.experts.defaults, *this);
  if (stored == nullptr) return;
  if (takes(family, kScoring)) scoring_func = stored->get<std::string>(kScoring, scoring_func);
  for (const auto& key : kExperts.keys) {
    if (key.option.name == std::string_view(kExpertCount) || !takes(family, key.option.name))
      continue;
    if ((key.option.flags & RT_OPTION_LIST) == 0 && !options.has(key.option.name))
      refuse_null(*stored, key.option.name);
    keys::Table<ExpertConfig>{{key}}.read(*stored, *this, &options);
  }
  stored->expect(
      {{"hidden_act", has_sigmoid_router() ? Json{"silu", kForeignActivation} : Json("silu")}});
  if (!family.has_experts()) return;
  stored->expect(family.experts.expected);
  num_experts = stored_count(*stored, family).value_or(num_experts);
  const Json* coefficient = stored->find(Option::real("router_aux_loss_coef", "").at_least(0));
  if (stored->get("output_router_logits", false) && !has_own_sigmoid(family))
    aux_loss_coeff = coefficient != nullptr ? coefficient->get<double>() : kDefaultCoefficient;
}

void ExpertConfig::finish(const Family& family, const rt::Options& options, int64_t layers,
                          int64_t mlp_width) {
  kExperts.read(options, *this);
  if (has_own_sigmoid(family) && !has_sigmoid_router())
    options.refuse(kScoring, family.model_type, " has only the sigmoid router; remove this key");
  for (const Option& option : append_to({})) {
    if (!options.has(option.name) || takes(family, option.name) ||
        family.experts.fixed.contains(option.name))
      continue;
    if (!family.has_experts())
      options.refuse(
          option.name, family.model_type,
          " has no experts; remove this key, or choose a model.model_type such as qwen3_moe");
    if (option.name == std::string_view(kBiasRate) ||
        std::ranges::count(kSigmoidKeys, option.name) > 0)
      options.refuse(option.name, "only the sigmoid router has this key; remove it, or set model.",
                     kScoring, " = \"sigmoid\"");
    options.refuse(option.name, family.model_type,
                   " does not have this key; remove it, or choose another model.model_type");
  }
  if (!family.has_experts()) return;
  if (!takes(family, "moe_intermediate_size")) moe_intermediate_size = mlp_width;
  aux_loss_coeff = options.find<double>(kAuxLoss).value_or(aux_loss_coeff);
  bias_update_rate = options.find<double>(kBiasRate).value_or(kDefaultBiasRate);
  check(options);
  for (const int64_t layer :
       options.has("mlp_only_layers") ? mlp_only_layers : std::vector<int64_t>()) {
    if (layer >= layers)
      options.refuse("mlp_only_layers", "got ", layer, ", expected below the ", layers, " blocks");
  }
  if (options.has(kAuxLoss) && aux_loss_coeff > 0 &&
      std::ranges::none_of(std::views::iota(int64_t{0}, layers),
                           [&](int64_t layer) { return is_sparse(layer); }))
    options.refuse(kAuxLoss, "none of the ", layers, " blocks has experts; remove this key");
}

void ExpertConfig::check(const rt::Options& options) const {
  int64_t candidates = num_experts;
  if (has_sigmoid_router()) {
    // A group's score is the sum of its two best experts'.
    if (num_experts % n_group != 0 || (n_group > 1 && num_experts / n_group < 2))
      options.refuse("n_group", "got ", n_group, ", expected equal groups of at least 2 of the ",
                     num_experts, " experts");
    if (topk_group > n_group)
      options.refuse("topk_group", "got ", topk_group, ", expected at most the ", n_group,
                     " of model.n_group");
    candidates = num_experts / n_group * topk_group;
  }
  if (num_experts_per_tok > candidates)
    options.refuse("num_experts_per_tok", "got ", num_experts_per_tok, ", expected at most the ",
                   candidates, " experts that a token can choose from");
}

bool ExpertConfig::is_sparse(int64_t layer) const {
  return num_experts > 0 && layer >= first_k_dense_replace &&
         (layer + 1) % decoder_sparse_step == 0 && std::ranges::count(mlp_only_layers, layer) == 0;
}

void ExpertConfig::write(const Family& family, Json& json) const {
  if (!family.has_experts()) return;
  Json all;
  kExperts.write(*this, all);
  for (const auto& [key, value] : all.items()) {
    if (takes(family, key)) {
      json[key] = value;
    } else if (!family.experts.expected.contains(key)) {
      json.erase(key);
    }
  }
  if (!has_sigmoid_router()) json.erase(kScoring);
  json["hidden_act"] =
      has_sigmoid_router() && !has_own_sigmoid(family) ? kForeignActivation : "silu";
  for (const char* key : {kExpertCount, "num_local_experts", "n_routed_experts"}) json.erase(key);
  json[family.experts.count_keys.front()] = num_experts;
}

}  // namespace vlm
