#include "experts/stored.h"

#include "names.h"

namespace vlm {
namespace {

std::string in_stored_block(const ExpertTraits& traits, std::string name) {
  const std::string_view block = ".mlp.";
  return name.replace(name.rfind(block), block.size(), rt::text(".", traits.block, "."));
}

// The parts of gate_up_proj are each expert's gate and then its up projection.
std::string part_name(const ExpertTraits& traits, const std::string& stack, int64_t part) {
  const bool is_down = stack.ends_with(kDown);
  return in_stored_block(traits, stack.substr(0, stack.rfind('.') + 1)) +
         std::to_string(is_down ? part : part / 2) + "." +
         traits.projections.at(is_down ? 2 : part % 2) + ".weight";
}

bool is_stack(std::string_view name) {
  return name.ends_with(kGateAndUp) || name.ends_with(kDown);
}

}  // namespace

bool is_of_mixture(std::string_view name) {
  return is_stack(name) || name.ends_with(kRouter) || name.ends_with(kRouterBias);
}

void choose_stored_form(const DecoderConfig& sizes, rt::ParameterSpec& spec) {
  if (!is_of_mixture(spec.name)) return;
  const ExpertTraits& traits = sizes.family().experts;
  const std::string name = spec.export_names.empty() ? spec.name : spec.export_names.front();
  if (spec.loaded_name.empty()) spec.loaded_name = name;
  if (!is_stack(name)) {
    spec.export_names = {in_stored_block(traits, name)};
  } else if (traits.is_stored_transposed) {
    // transformers 5 never transposes a square matrix back.
    const int64_t inner = sizes.experts.moe_intermediate_size;
    if (sizes.hidden_size != inner && sizes.hidden_size != 2 * inner)
      spec.flags |= RT_PARAMETER_TRANSPOSED;
  } else {
    spec.flags |= RT_PARAMETER_UNSTACKED;
    spec.export_names.resize(spec.shape[0] * (name.ends_with(kDown) ? 1 : 2));
    for (int64_t part = 0; part < std::ssize(spec.export_names); ++part)
      spec.export_names[part] = part_name(traits, name, part);
  }
}

rt::Tensor read_mixture(const DecoderConfig& sizes, const rt::Archive& archive,
                        const std::string& name) {
  const ExpertTraits& traits = sizes.family().experts;
  rt::Tensor stored = read_any_spelling(archive, name);
  if (!stored) return read_any_spelling(archive, in_stored_block(traits, name));
  if (!traits.is_stored_transposed || stored.shape().size() != 3) return stored;
  // The two stacks of a block are never both square, so the other one tells how this one is stored.
  const bool is_down = name.ends_with(kDown), is_square = stored.size(1) == stored.size(2);
  const std::string block = name.substr(0, name.rfind("mlp."));
  const rt::Tensor telling =
      is_square ? read_any_spelling(archive, block + (is_down ? kGateAndUp : kDown)) : stored;
  if (!telling || telling.shape().size() != 3) return stored;
  const bool is_transposed = telling.size(is_down != is_square ? 2 : 1) == sizes.hidden_size;
  return is_transposed ? rt::permute(stored, {0, 2, 1}) : stored;
}

rt::Tensor read_expert(const DecoderConfig& sizes, const rt::Archive& archive,
                       const std::string& stack, int32_t part) {
  return read_any_spelling(archive, part_name(sizes.family().experts, stack, part));
}

}  // namespace vlm
