#include <cmath>

#include <runtime/kit/images.hpp>
#include <runtime/ops.hpp>

#include "npy/npy.h"
#include "results/results.h"
#include "tasks.h"

namespace gpt_c2i {
namespace {

using rt::op;
using rt::Option;
using rt::Tensor;

constexpr int64_t kMaxGridImages = 256;
constexpr int64_t kMinTileSide = 48;

}  // namespace

std::vector<Option> Sampler::options() {
  return sampling::TokenSampler::append_to(
      {
          Option::integer("classes", "The classes to generate. Default: all").list().at_least(0),
          Option::integer("per_class", "Images to generate per class")
              .defaults_to("1")
              .at_least(1)
              .at_most(1 << 24),
          Option::integer("batch_samples", "The batch size per rank")
              .defaults_to("32")
              .at_least(1)
              .at_most(1 << 20),
          Option::real("cfg_scale", "The classifier-free guidance scale; 1 turns it off")
              .defaults_to("4.0")
              .at_least(1),
          Option::integer("cfg_interval",
                          "Apply guidance only to codes 0 to cfg_interval + 1; -1 for all codes")
              .defaults_to("-1")
              .at_least(-1),
          Option::boolean("save_logits", "Also write the logits after guidance")
              .defaults_to("false"),
      },
      "1.0", "2000");
}

Sampler::Sampler(const Predictor& model, const rt::Options& options, const rt::Task& task)
    : model_(model),
      config_(model.config()),
      task_(task),
      per_class_(options.get<int64_t>("per_class")),
      batch_size_(options.get<int64_t>("batch_samples")),
      cfg_interval_(options.get<int64_t>("cfg_interval")),
      cfg_scale_(options.get<double>("cfg_scale")),
      sample_token_(options),
      saves_logits_(options.get<bool>("save_logits")) {
  std::vector<int64_t> all(config_.num_classes);
  std::iota(all.begin(), all.end(), 0);
  classes_ = options.find<std::vector<int64_t>>("classes").value_or(all);
  if (classes_.empty()) options.refuse("classes", "got an empty list, expected at least one class");
  if (const int64_t last = std::ranges::max(classes_); last >= config_.num_classes)
    options.refuse("classes", "got ", last, ", expected 0 to ", config_.num_classes - 1);
  if (cfg_scale_ > 1 && !config_.has_null_class) {
    options.refuse("cfg_scale",
                   "guidance needs the null class, which a model with class_dropout_prob = 0 "
                   "lacks; set it to 1");
  }
  tokenizer_ = Tokenizer::open(config_);
  model.load(task);
}

std::string Sampler::path_of(int64_t image, const char* suffix) const {
  return task_.folder() / rt::text(rt::files::padded(image, 6), "-class", class_of(image), suffix);
}

void Sampler::begin() const {
  std::vector<rt::files::Path> planned{task_.folder() / "grid.png"};
  for (int64_t image = 0; image < image_count(); ++image) {
    for (const char* suffix : {".png", ".npy"}) planned.emplace_back(path_of(image, suffix));
    if (saves_logits_) planned.emplace_back(path_of(image, ".logits.npy"));
  }
  results::Manifest(task_.folder(), "gpt_c2i").begin(planned);
}

Sampler::Generated Sampler::generate(int64_t first, int64_t count) const {
  std::vector<int64_t> classes;
  std::vector<float> random_numbers;
  for (int64_t image = first; image < first + count; ++image) {
    classes.push_back(class_of(image));
    // The site's name seeds the random numbers, so renaming it would change every sample.
    for (const double u :
         task_.key().uniform(rt::text("picture ", image).c_str(), config_.block_size))
      random_numbers.push_back(static_cast<float>(u));
  }
  // With guidance, a second half of the batch has the null class and the same codes.
  const bool is_guided = cfg_scale_ > 1;
  if (is_guided) classes.resize(2 * count, config_.num_classes);
  const rt::Batch batch = task_.batch(first, std::ssize(classes), RT_BATCH_CACHES_KEYS);
  const Tensor uniforms = Tensor::of(random_numbers, {count, config_.block_size});

  Tensor ids = Tensor::of(classes, {std::ssize(classes)});
  std::vector<Tensor> codes, all_logits;
  for (int64_t place = 0; place < config_.block_size; ++place) {
    const Tensor both = model_.next_logits(batch, ids, place == 0);
    Tensor logits = rt::narrow(both, 0, 0, count);
    if (is_guided && (cfg_interval_ < 0 || place - 1 <= cfg_interval_)) {
      const Tensor unguided = rt::narrow(both, 0, count, count);
      logits = unguided + (logits - unguided) * cfg_scale_;
    }
    if (place + 1 == config_.block_size && !rt::is_finite(logits))
      rt::fail("the logits are not finite; check the weights, or set precision.compute=fp32");
    if (saves_logits_) all_logits.push_back(logits);
    const Tensor& chosen =
        codes.emplace_back(sample_token_(logits, rt::narrow(uniforms, 1, place, 1)));
    ids = is_guided ? rt::cat({chosen, chosen}, 0) : chosen;
  }
  return {op<"stack">()(codes, 1), saves_logits_ ? op<"stack">()(all_logits, 1) : Tensor()};
}

void Sampler::run(int64_t piece) const {
  const int64_t first = piece * batch_size_, count = std::min(batch_size_, image_count() - first);
  const auto [codes, logits] = generate(first, count);
  for (int64_t i = 0; i < count; ++i) {
    const Tensor pixels = tokenizer_->decode(rt::narrow(codes, 0, i, 1));
    rt::images::write_png(path_of(first + i, ".png"), rt::images::from_tensor(pixels)[0]);
    npy::write(path_of(first + i, ".npy"), rt::select(codes, 0, i).in_main_memory().array());
    if (logits)
      npy::write(path_of(first + i, ".logits.npy"),
                 rt::select(logits, 0, i).in_main_memory().array());
  }
}

void Sampler::finish() const {
  std::vector<rt::images::Image> tiles;
  for (int64_t image = 0; image < std::min(image_count(), kMaxGridImages); ++image) {
    const rt::images::Image tile = rt::images::read(path_of(image, ".png"));
    const int64_t side = (kMinTileSide + tile.width - 1) / tile.width * tile.width;
    tiles.push_back(rt::images::resize(tile, side, side, rt::images::Filter::kBox));
  }
  const bool has_row_per_class = per_class_ > 1 && per_class_ <= 32;
  const int64_t columns =
      has_row_per_class ? per_class_ : std::lround(std::ceil(std::sqrt(tiles.size())));
  const std::filesystem::path path = task_.folder() / "grid.png";
  rt::images::write_png(path, rt::images::grid(tiles, columns, 2));
  results::Manifest(task_.folder(), "gpt_c2i").finish();
  rt::log("generated ", image_count(), " images; see ", path.string());
}

}  // namespace gpt_c2i
