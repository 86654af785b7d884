#include "tasks.h"

namespace flux {

Preparer::Preparer(const Flux& model, const rt::Options& options, const rt::Task& task)
    : Writer(options, task), model_(model) {
  task.load(0, model.noise_unit);
}

std::vector<Preparer::Fields> Preparer::prepare(const rt::Batch& batch) const {
  std::vector<Fields> samples;
  batch.run_units(0, model_.noise_unit);
  batch.run(model_.noise_unit - 1, [&](const rt::Pass& pass) {
    const Tokens tokens = model_.inputs.tokens(pass);
    for (int64_t i = 0, text_row = 0, image_row = 0; i < pass.sample_count(); ++i) {
      const Tokens::Grid grid = tokens.grids[i];
      const auto latents_of = [&](const char* key) {
        return rt::to(
            unpack(rt::narrow(pass.read(key), 0, image_row, grid.height * grid.width), grid),
            pass.compute_dtype());
      };
      Fields& fields = samples.emplace_back();
      fields["latents"] = latents_of("latents");
      if (model_.config.controlnet) fields["control_latents"] = latents_of("control");
      if (!model_.config.fixed_prompt) {
        fields["prompt_embeds"] =
            rt::narrow(pass.read("text"), 0, text_row, tokens.text_lengths[i]);
        fields["pooled_prompt_embeds"] = rt::select(pass.read("pooled"), 0, i);
      }
      text_row += tokens.text_lengths[i];
      image_row += grid.height * grid.width;
    }
  });
  return samples;
}

}  // namespace flux
