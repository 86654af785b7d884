#include "keys/upstream.h"

namespace keys {
namespace {

// These keys belong to PretrainedConfig in transformers 4 and 5. Old releases write all of them
// into sub-configs.
constexpr std::string_view kBookkeeping =
    "_name_or_path name_or_path _commit_hash transformers_version architectures dtype torch_dtype "
    "use_bfloat16 torchscript tf_legacy_loss is_composition tokenizer_class return_dict use_cache "
    "output_attentions output_hidden_states output_past chunk_size_feed_forward "
    "gradient_checkpointing attn_implementation _attn_implementation _attn_implementation_internal "
    "_attn_implementation_autoset _flash_attn_2_enabled _from_model_config";

// These keys describe heads and token ids that a network may lack. A reader whose network uses one
// looks it up.
constexpr std::string_view kOtherHeads =
    "id2label label2id num_labels _num_labels problem_type finetuning_task task_specific_params "
    "classifier_dropout is_decoder is_encoder_decoder tie_encoder_decoder tie_word_embeddings "
    "bos_token_id eos_token_id pad_token_id sep_token_id unk_token_id decoder_start_token_id "
    "end_token_id";

// These are defaults for generate(), which transformers 4 kept in the model's config.
constexpr std::string_view kGeneration =
    "prefix max_length min_length do_sample early_stopping num_beams num_beam_groups temperature "
    "top_k top_p typical_p diversity_penalty repetition_penalty length_penalty "
    "no_repeat_ngram_size encoder_no_repeat_ngram_size bad_words_ids num_return_sequences "
    "output_scores return_dict_in_generate forced_bos_token_id forced_eos_token_id "
    "remove_invalid_values exponential_decay_length_penalty suppress_tokens begin_suppress_tokens "
    "cache_implementation";

// Fine-tuning and conversion tools leave these keys behind.
constexpr std::string_view kTools =
    "unsloth_version unsloth_fixed model_name transformers.js_config keys_to_ignore_at_inference";

void refuse_quantised(const JsonConfig& stored) {
  if (stored.find("quantization_config") != nullptr || stored.find("quantization") != nullptr)
    stored.refuse("is of a quantised model; name one in bf16, fp16 or fp32");
}

}  // namespace

void finish_transformers(const JsonConfig& stored, std::string_view harmless) {
  refuse_quantised(stored);
  stored.expect({{"add_cross_attention", false}, {"pruned_heads", Json::object()}});
  for (const std::string_view names : {kBookkeeping, kOtherHeads, kGeneration, kTools})
    stored.ignore(names);
  stored.refuse_unknown(harmless);
}

void finish_diffusers(const JsonConfig& stored, std::string_view harmless) {
  refuse_quantised(stored);
  stored.ignore("_diffusers_version _name_or_path _use_default_values");
  stored.refuse_unknown(harmless);
}

JsonConfig clip_part(const JsonConfig& whole, const std::string& name) {
  // In transformers, the older key NAME_dict replaces all of NAME, with defaults for what it lacks.
  JsonConfig part = whole.part(whole.find(name + "_dict") != nullptr ? name + "_dict" : name);
  finish_transformers(whole,
                      "text_config text_config_dict vision_config vision_config_dict "
                      "projection_dim logit_scale_init_value initializer_factor");
  return part;
}

}  // namespace keys
