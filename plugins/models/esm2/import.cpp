#include "import.h"

#include <runtime/ops.hpp>

#include <algorithm>
#include <cmath>

namespace esm2 {
namespace {

constexpr std::string_view kTable = "esm.embeddings.word_embeddings.weight";
constexpr std::string_view kOutputBias = "lm_head.bias";
constexpr std::string_view kFrequencies = "rotary_embeddings.inv_freq";

bool replace(std::string& text, std::string_view from, std::string_view to) {
  const size_t at = text.find(from);
  if (at != std::string::npos) text.replace(at, from.size(), to);
  return at != std::string::npos;
}

// Returns Transformer Engine's name for the parameter. Query, key and value are fused there.
std::string nvidia_name(std::string name) {
  static const std::pair<const char*, const char*> kRenamed[] = {
      {".attention.LayerNorm.", ".self_attention.layernorm_qkv.layer_norm_"},
      {".attention.self.query.", ".self_attention.layernorm_qkv."},
      {".attention.self.key.", ".self_attention.layernorm_qkv."},
      {".attention.self.value.", ".self_attention.layernorm_qkv."},
      {".attention.output.dense.", ".self_attention.proj."},
      {".LayerNorm.", ".layernorm_mlp.layer_norm_"},
      {".intermediate.dense.", ".layernorm_mlp.fc1_"},
      {".output.dense.", ".layernorm_mlp.fc2_"},
      {"lm_head.layer_norm.", "lm_head.decoder.layer_norm_"}};
  replace(name, ".layer.", ".layers.");
  for (const auto& [from, to] : kRenamed) {
    if (replace(name, from, to)) break;
  }
  return name;
}

// Returns the name under every prefix that the encoder has had, and with the legacy LayerNorm
// names.
std::vector<std::string> spellings_of(const std::string& name) {
  const std::string bare = name.starts_with("esm.") ? name.substr(4) : name;
  std::string legacy = name;
  replace(legacy, "LayerNorm.weight", "LayerNorm.gamma");
  replace(legacy, "LayerNorm.bias", "LayerNorm.beta");
  return {name, "model." + bare, bare, legacy};
}

rt::Tensor read_spellings(const rt::Archive& archive, const std::string& name) {
  for (const std::string& spelling : spellings_of(name)) {
    if (rt::Tensor tensor = archive.read(spelling)) return tensor;
  }
  return {};
}

// Reads a tensor that a file may hold under several names.
rt::Tensor read_shared(const rt::Archive& archive, const std::vector<std::string>& names) {
  rt::Tensor first;
  std::string first_name;
  for (const std::string& name : names) {
    const rt::Tensor tensor = read_spellings(archive, name);
    if (tensor && first && !rt::equal(rt::to(tensor, RT_FLOAT32), rt::to(first, RT_FLOAT32))) {
      rt::refuse("model.from: ", first_name, " and ", name,
                 " differ, but ESM-2 has one tensor for both; remove the one that is wrong");
    }
    if (tensor && !first) std::tie(first, first_name) = std::tie(tensor, name);
  }
  return first;
}

// Meta's frequencies were rounded to fp16 before training, so stored ones win over computed ones.
rt::Tensor read_frequencies(const rt::Archive& archive, const Config& config) {
  std::vector<std::string> names;
  for (const rt::Archive::Entry& entry : archive.entries()) {
    if (entry.name.ends_with(kFrequencies)) names.emplace_back(entry.name);
  }
  rt::Tensor stored = read_shared(archive, names);
  if (stored && !config.replaces_frequencies) return stored;
  return rt::Tensor::of(rotary_frequencies(config), {config.head_size() / 2});
}

// NVIDIA pads the vocabulary to a multiple of 64 for FP8.
rt::Tensor without_padding(const rt::Tensor& tensor, const Config& config) {
  if (!tensor || tensor.shape().empty()) return tensor;
  const int64_t padded =
      config.padded_vocab_size > 0 ? config.padded_vocab_size : (config.vocab_size + 63) / 64 * 64;
  const bool is_padded = tensor.size(0) == padded && padded > config.vocab_size;
  return is_padded ? rt::narrow(tensor, 0, 0, config.vocab_size) : tensor;
}

// The fused rows are ordered [heads, 3, head size], or [3, heads, head size].
rt::Tensor unfuse(const rt::Tensor& fused, const Config& config, int64_t which) {
  rt::Shape shape = fused.shape();
  // The host reports the shape.
  if (shape.empty() || shape[0] != 3 * config.hidden_size) return fused;
  shape[0] = config.hidden_size;
  const int64_t groups = config.qkv_weight_interleaved ? config.num_attention_heads : 1;
  return rt::reshape(rt::select(rt::reshape(fused, {groups, 3, -1}), 1, which), shape);
}

}  // namespace

rt::Tensor import_tensor(const rt::Archive& archive, const Config& config,
                         const std::string& name) {
  if (name.ends_with(kFrequencies)) return read_frequencies(archive, config);
  if (name == kTable || name == kOutputBias) {
    const char* tied_name = name == kTable ? "lm_head.decoder.weight" : "lm_head.decoder.bias";
    const rt::Tensor tensor = read_shared(archive, {name, tied_name});
    const bool is_nvidias = static_cast<bool>(archive.read("lm_head.decoder.layer_norm_weight"));
    return is_nvidias ? without_padding(tensor, config) : tensor;
  }
  if (rt::Tensor tensor = read_spellings(archive, name)) return tensor;
  rt::Tensor tensor = read_spellings(archive, nvidia_name(name));
  int64_t which = 0;
  for (const char* part : {".query.", ".key.", ".value."}) {
    if (tensor && name.find(part) != std::string::npos) return unfuse(tensor, config, which);
    ++which;
  }
  return tensor;
}

keys::Shapes carried_tensors(const Config& config, const std::string& source) {
  const int64_t width = config.hidden_size,
                maps = config.num_hidden_layers * config.num_attention_heads;
  keys::Shapes carried{
      {"esm.contact_head.regression.weight", {1, maps}},
      {"esm.contact_head.regression.bias", {1}},
      {"esm.pooler.dense.weight", {width, width}},
      {"esm.pooler.dense.bias", {width}},
      {"esm.embeddings.position_embeddings.weight", {config.max_position_embeddings, width}}};
  const keys::Shapes stored = keys::stored_shapes(source);
  std::erase_if(carried, [&](const auto& tensor) {
    return std::ranges::none_of(spellings_of(tensor.first), [&](const std::string& name) {
      return stored.contains(name) && stored.at(name) == tensor.second;
    });
  });
  return carried;
}

bool is_unused(std::string_view stored_name) {
  for (const std::string_view prefix : {"esm.", "model."}) {
    if (stored_name.starts_with(prefix)) stored_name.remove_prefix(prefix.size());
  }
  // Rotary embeddings never read the position table, so one of another length can be dropped.
  return stored_name.starts_with("embeddings.position_") || stored_name.ends_with("_extra_state");
}

std::vector<float> rotary_frequencies(const Config& config) {
  std::vector<float> frequencies;
  for (int64_t i = 0; i < config.head_size(); i += 2) {
    const double exponent = -static_cast<double>(i) / static_cast<double>(config.head_size());
    frequencies.push_back(static_cast<float>(std::pow(config.rope_theta, exponent)));
  }
  return frequencies;
}

}  // namespace esm2
