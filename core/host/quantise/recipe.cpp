#include "quantise/recipe.h"

#include <spdlog/spdlog.h>

#include "quantise/matmul.h"

namespace runtime {
namespace {

using Layers = std::set<int64_t>;

// Holds the settings of either "fp8" or "fp4".
struct Choice {
  Choice(const PrecisionSettings& precision, const PrecisionSettings::Format& format,
         int64_t layer_count)
      : key(format.key), list_key(key + "_layers"), name(format.recipe) {
    if (!format.layers) return;
    const std::vector<int64_t>& numbers = *format.layers;
    if (!is_on() && !numbers.empty()) {
      precision.refuse(list_key, "precision.{} is \"off\"; choose a format, or set this to []",
                       key);
    }
    listed.emplace(numbers.begin(), numbers.end());
    if (!numbers.empty() && *listed->rbegin() > layer_count) {
      precision.refuse(list_key, "got {}, expected the model's layers, 1 to {}", *listed->rbegin(),
                       layer_count);
    }
  }

  bool is_on() const { return name != "off"; }
  bool lists(int64_t layer) const { return listed && listed->contains(layer); }
  bool takes(int64_t layer, const Choice& other) const {
    return listed ? lists(layer) : is_on() && !other.lists(layer);
  }

  std::string key, list_key, name;
  std::optional<Layers> listed;
};

Recipe recipe_of(const PrecisionSettings& precision, const Choice& choice) {
  const bool emulated = precision.emulate;
  Recipe recipe{Scaling::kNv, Element::kE2M1, Element::kE2M1, emulated};
  if (choice.key == "fp8") {
    const Scaling scaling = choice.name == "block"   ? Scaling::kBlock128
                            : choice.name == "mxfp8" ? Scaling::kMx
                                                     : Scaling::kTensor;
    const auto& format = precision.fp8_format;
    const bool is_hybrid = format == "hybrid" || (format == "auto" && scaling == Scaling::kTensor);
    recipe = {scaling, Element::kE4M3, is_hybrid ? Element::kE5M2 : Element::kE4M3, emulated,
              choice.name == "delayed"};
  }
  if (emulated) return recipe;
  if (const std::string missing = missing_hardware(recipe.scaling); !missing.empty()) {
    precision.refuse(choice.key,
                     "\"{}\" needs {}, but this rank has: {}. Set it to \"off\", or get the same "
                     "arithmetic slowly with precision.emulate=true",
                     choice.name, missing, device().description);
  }
  if (device().compute_type != at::kBFloat16)
    precision.refuse(choice.key, "unless it is emulated, it needs precision.compute=bf16");
  return recipe;
}

}  // namespace

Cast Recipe::cast(Operand operand, bool transposed, RandomKey key) const {
  const bool is_fp4 = scaling == Scaling::kNv;
  Cast cast{.element = element_of(operand),
            .scaling = scaling,
            .in_tiles = operand == kWeight && (is_fp4 || scaling == Scaling::kBlock128),
            .transposed = transposed,
            .rotated = is_fp4 && transposed && operand != kWeight};
  if (is_fp4 && operand == kGradient) cast.dither = key.child(transposed ? 1 : 0);
  return cast;
}

std::vector<std::optional<QuantisedLayer>> plan_precision(const PrecisionSettings& precision,
                                                          const Blueprint& model) {
  std::vector<size_t> blocks;
  for (size_t unit = 0; unit < model.units.size(); ++unit) {
    if ((model.units[unit].flags & RT_UNIT_BLOCK) != 0) blocks.push_back(unit);
  }
  const Choice fp8(precision, precision.fp8, std::ssize(blocks)),
      fp4(precision, precision.fp4, std::ssize(blocks));
  if (fp8.is_on() && fp4.is_on() && !fp8.listed && !fp4.listed) {
    precision.refuse("fp4",
                     "precision.fp8 is on too; divide the layers between them with "
                     "precision.fp8_layers or precision.fp4_layers");
  }
  std::vector<std::optional<QuantisedLayer>> plan(model.units.size());
  for (const auto& [choice, other] : {std::pair(&fp8, &fp4), {&fp4, &fp8}}) {
    if (!choice->is_on()) continue;
    if (blocks.empty())
      precision.refuse(choice->key, "the model marks no unit as a block; set it to \"off\"");
    const Recipe recipe = recipe_of(precision, *choice);
    std::vector<int64_t> taken;
    for (int64_t layer = 1; layer <= std::ssize(blocks); ++layer) {
      if (choice->lists(layer) && other->lists(layer)) {
        precision.refuse(choice->list_key, "layer {} is in precision.{} too; keep it in one", layer,
                         other->list_key);
      }
      if (!choice->takes(layer, *other)) continue;
      plan[blocks[layer - 1]] = {layer, recipe};
      taken.push_back(layer);
    }
    spdlog::info("{} ({}{}) in the layers {} of {}, which run from {} to {}", choice->key,
                 choice->name, recipe.emulated ? ", emulated" : "", taken, blocks.size(),
                 model.units[blocks.front()].name, model.units[blocks.back()].name);
  }
  return plan;
}

}  // namespace runtime
