#include "preflight/end_tokens.h"

#include <ATen/ops/cat.h>

#include <algorithm>

#include "base/text.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/weights.h"
#include "data/dataset.h"
#include "formats/weight_files.h"

namespace runtime {
namespace {

constexpr std::string_view kEndToken = "output.end_token.";
// This is a fraction of the mean distance from one row to the others. The row nearest to <|im_end|>
// is at 0.016 in SmolLM2-135M, and at 0.15 in its Instruct version.
constexpr double kAlike = 0.05;
constexpr int64_t kRowsAtOnce = 4096, kSamplesRead = 64;

at::Tensor starting_value(const Model& model, int32_t index, const std::string& path) {
  if (!is_checkpoint(path)) return published_reader(model)(index);
  const rt_parameter& declared = model.blueprint().parameters[index];
  return Checkpoint(path).read_whole(kWeightRole, {declared.name, shape_of(declared)}, at::kFloat);
}

int64_t count_lookalikes(const at::Tensor& table, int64_t id) {
  const at::Tensor row = table[id].to(at::kFloat);
  Tensors parts;
  for (const at::Tensor& rows : table.split(kRowsAtOnce))
    parts.push_back(rows.to(at::kFloat).sub(row).square().sum(1).sqrt());
  const at::Tensor distances = at::cat(parts);
  return distances.le(distances.mean().mul(kAlike)).sum().item<int64_t>() - 1;
}

// Every answer ends with the token, so a few samples from all over the data will show it.
bool is_a_label(const Samples& data, const Blueprint& model, int64_t id) {
  const int64_t count = std::min(data.size(), kSamplesRead);
  for (int64_t i = 0; i < count; ++i) {
    const std::optional<Sample> sample = data.read(i * data.size() / count, RandomKey(i));
    for (size_t field = 0; sample && field < model.fields.size(); ++field) {
      if ((model.fields[field].flags & RT_FIELD_LABELS) != 0 &&
          sample->field(field).eq(id).any().item<bool>())
        return true;
    }
  }
  return false;
}

}  // namespace

std::optional<int32_t> output_head(const Blueprint& model) {
  const auto named = model.properties.find("output.head");
  if (named == model.properties.end()) return std::nullopt;
  for (int32_t index = 0; index < std::ssize(model.parameters); ++index) {
    if (model.parameters[index].name == named->second && model.parameters[index].ndim == 2)
      return index;
  }
  fail("property {}: got \"{}\", expected a matrix's name", named->first, named->second);
}

std::optional<UntrainedToken> untrained_end_token(const Experiment& experiment, const Model& model,
                                                  int32_t head) {
  const Blueprint& declared = model.blueprint();
  const std::optional<std::string>& path = declared.source_of(head).path;
  if (!path) return std::nullopt;
  at::Tensor table;
  for (const auto& [key, text] : declared.properties) {
    if (!key.starts_with(kEndToken)) continue;
    const int64_t id = parse_integer(key.substr(kEndToken.size())).value_or(-1);
    if (id < 0 || id >= declared.parameters[head].shape[0]) continue;  // No label can have this id.
    if (!table.defined()) table = starting_value(model, head, *path);
    const int64_t lookalikes = count_lookalikes(table, id);
    const auto has_it = [&](const PluginSection& data) {
      return DataSettings(data.settings).weight > 0 &&
             is_a_label(*Dataset(data, declared, /*streaming=*/0).samples(), declared, id);
    };
    if (lookalikes > 0 && std::ranges::any_of(experiment.data, has_it))
      return UntrainedToken{text, lookalikes};
  }
  return std::nullopt;
}

}  // namespace runtime
