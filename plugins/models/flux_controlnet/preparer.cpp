#include <fnmatch.h>

#include <iomanip>

#include "tasks.h"

namespace flux {
namespace {

using rt::Tensor;

constexpr const char* kPartial = ".partial";

std::string padded(int64_t number, int digits) {
  return rt::text(std::setw(digits), std::setfill('0'), number);
}

}  // namespace

std::vector<rt::Option> Preparer::options() {
  return {
      keys::size("file_samples", "Samples in one file, which is held in memory").defaults_to("128"),
      keys::size("batch_samples", "Samples that a rank encodes at once").defaults_to("8")};
}

Preparer::Preparer(const Flux& model, const rt::Options& options, const rt::Task& task)
    : model_(model),
      task_(task),
      size_(task.data_size()),
      file_samples_(options.get<int64_t>("file_samples")),
      batch_samples_(options.get<int64_t>("batch_samples")) {
  task.load(0, model.noise_unit);
}

files::Path Preparer::path_of(int64_t piece, const char* ending) const {
  return task_.folder() / rt::text("prepared-", padded(piece, 7), ".safetensors", ending);
}

// The dataset takes every .safetensors file of a folder, so one from before would join the new
// ones.
void Preparer::begin() const {
  for (const files::Path& path : files::in_folder(task_.folder(), {".safetensors"}))
    rt::refuse(path.string(), " is in the way; choose another --out, or delete the earlier files");
  for (const files::Path& path : files::in_folder(task_.folder(), {kPartial})) {
    if (fnmatch("prepared-*", path.filename().c_str(), 0) == 0) remove(path);
  }
}

void Preparer::run(int64_t piece) const {
  std::map<std::string, Tensor> tensors;
  const int64_t end = std::min(size_, (piece + 1) * file_samples_);
  int64_t number = piece * file_samples_;
  const auto keep = [&](const rt::Pass& pass) {
    const Tokens tokens = model_.inputs.tokens(pass);
    for (int64_t i = 0, text_row = 0, image_row = 0; i < pass.sample_count(); ++i, ++number) {
      const auto add = [&](const char* field, const Tensor& values) {
        tensors[padded(number, 10) + "." + field] =
            rt::to(values, pass.compute_dtype()).in_main_memory();
      };
      const Tokens::Grid grid = tokens.grids[i];
      const auto latents_of = [&](const char* key) {
        return unpack(rt::narrow(pass.read(key), 0, image_row, grid.height * grid.width), grid);
      };
      add("latents", latents_of("latents"));
      if (model_.config.controlnet) add("control_latents", latents_of("control"));
      if (!model_.config.fixed_prompt) {
        add("prompt_embeds", rt::narrow(pass.read("text"), 0, text_row, tokens.text_lengths[i]));
        add("pooled_prompt_embeds", rt::select(pass.read("pooled"), 0, i));
      }
      text_row += tokens.text_lengths[i];
      image_row += grid.height * grid.width;
    }
  };
  for (int64_t first = number; first < end; first += batch_samples_) {
    const rt::Batch batch = task_.read(first, std::min(batch_samples_, end - first));
    batch.run_units(0, model_.noise_unit);
    batch.run(model_.noise_unit - 1, keep);
  }
  if (!tensors.empty()) rt::write_archive(path_of(piece, kPartial), tensors);
}

// The files get their names last, so that an unfinished folder cannot be trained on.
void Preparer::finish() const {
  for (int64_t piece = 0; piece < piece_count(); ++piece) {
    if (exists(path_of(piece, kPartial))) rename(path_of(piece, kPartial), path_of(piece));
  }
  rt::log("prepared; train with a [data] of plugin = \"tensors\" and path = ", task_.folder(),
          ", and with model.encoders = false");
}

}  // namespace flux
