#include "sampler.h"

#include <iostream>

#include "npy/npy.h"
#include "results/results.h"

namespace vlm {
namespace {

using keys::Json;
using rt::Option;
using rt::Tensor;

constexpr const char *kPartial = ".json.partial", *kLogits = ".logits.npy",
                     *kAnswers = "answers.jsonl";
constexpr int64_t kMaxAnswerBytes = 1 << 30;

}  // namespace

std::vector<Option> Sampler::options() {
  return sampling::TokenSampler::append_to(
      {
          Option::string(
              "prompt",
              "The prompts. <image> marks an image's position; without it, one image goes first")
              .list()
              .required(),
          Option::path("image",
                       "Images: files, folders or globs. A single prompt is repeated for each")
              .list(),
          keys::size("max_new_tokens", "The maximum tokens per answer")
              .defaults_to("256")
              .at_most(1 << 20),
          Option::boolean("save_logits", "Also write each answer's logits").defaults_to("false"),
      },
      "0.0", "0");
}

Sampler::Sampler(const Vlm& model, const rt::Options& options, const rt::Task& task)
    : model_(model),
      task_(task),
      processor_(model.blueprint),
      sample_token_(options),
      max_new_tokens_(options.get<int64_t>("max_new_tokens")),
      saves_logits_(options.get<bool>("save_logits")) {
  read_requests(options);
  task.load(0, model.unit_count());
}

// The images are assigned to the prompts in order.
void Sampler::read_requests(const rt::Options& options) {
  const auto prompts = options.get<std::vector<std::string>>("prompt");
  if (prompts.empty()) options.refuse("prompt", "got an empty list, expected at least one prompt");
  const std::vector<rt::files::Path> all =
      options.has("image") ? rt::files::find(options, rt::images::kExtensions, "image")
                           : std::vector<rt::files::Path>();
  int64_t taken = 0;
  while (requests_.size() < prompts.size() || (prompts.size() == 1 && taken < std::ssize(all))) {
    const std::string prompt =
        rt::tokenizers::checked_text(prompts[requests_.size() % prompts.size()], "sample.prompt");
    rt::chat::Turn turn{"user"};
    if (!all.empty() && prompt.find(rt::chat::kImagePlaceholder) == std::string::npos)
      turn.add_image(/*has_own_line=*/true);
    processor_.takes_images()
        ? turn.add_with_placeholders(prompt, /*takes_images=*/true, /*takes_videos=*/false)
        : turn.add_text(prompt);
    const int64_t count = turn.image_count(), first = std::exchange(taken, taken + count);
    if (taken > std::ssize(all)) break;
    requests_.push_back(
        {prompt,
         {all.begin() + first, all.begin() + taken},
         processor_.encode({{turn}}, count, /*video_count=*/0, /*add_generation_prompt=*/true)});
  }
  if (taken != std::ssize(all))
    options.refuse("image", "got ", all.size(), " images, but the prompts take ",
                   taken > std::ssize(all) ? "more" : rt::text(taken));
}

rt::files::Path Sampler::path_of(int64_t piece, const char* suffix) const {
  return task_.folder() / rt::text("answer-", rt::files::padded(piece, 6), suffix);
}

void Sampler::begin() const {
  std::vector<rt::files::Path> planned{task_.folder() / kAnswers};
  for (int64_t piece = 0; piece < piece_count(); ++piece) {
    planned.push_back(path_of(piece, kPartial));
    if (saves_logits_) planned.push_back(path_of(piece, kLogits));
  }
  results::Manifest(task_.folder(), Vlm::name).begin(planned);
}

void Sampler::run(int64_t piece) const {
  const Request& request = requests_[piece];
  const rt::Batch batch =
      task_.batch(piece, 1, RT_BATCH_CACHES_KEYS, [&](int64_t /*place*/, const rt::Sample& sample) {
        std::vector<rt::images::Image> decoded;
        for (const std::string& path : request.images) decoded.push_back(rt::images::read(path));
        processor_.fill(sample, request.encoded, decoded, INT64_MAX);
      });
  const std::vector<double> uniforms =
      task_.key().uniform(rt::text("answer ", piece).c_str(), max_new_tokens_);
  std::vector<int64_t> ids;
  std::vector<Tensor> all_logits;
  bool has_ended = false;
  for (Tensor id; !has_ended && std::ssize(ids) < max_new_tokens_;) {
    const Tensor logits =
        id ? model_.read_token(batch, id) : model_.read_prompt(batch, max_new_tokens_);
    if (!rt::is_finite(logits))
      rt::fail(
          "the logits are not finite; check the weights, or set precision.compute to bf16 or fp32");
    if (saves_logits_) all_logits.push_back(logits);
    id = sample_token_(logits,
                       Tensor::of(std::vector{static_cast<float>(uniforms[ids.size()])}, {1, 1}));
    ids.push_back(static_cast<int64_t>(rt::op<"item">().number(id)));
    has_ended = processor_.formatter.end_ids().contains(ids.back());
  }
  if (saves_logits_)
    npy::write(path_of(piece, kLogits), rt::cat(all_logits, 0).in_main_memory().array());
  const Json line{{"prompt", request.prompt},
                  {"images", request.images},
                  {"ids", ids},
                  {"ended", has_ended},
                  {"answer", rt::tokenizers::trim(processor_.tokenizer.decode(ids))}};
  rt::files::write(path_of(piece, kPartial),
                   line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
}

void Sampler::finish() const {
  std::string lines;
  for (int64_t piece = 0; piece < piece_count(); ++piece) {
    const std::string line = rt::files::read(path_of(piece, kPartial), kMaxAnswerBytes);
    std::cout << Json::parse(line).at("answer").get<std::string>() << '\n';
    lines += line;
    remove(path_of(piece, kPartial));
  }
  std::cout.flush();
  rt::files::write(task_.folder() / kAnswers, lines);
  results::Manifest(task_.folder(), Vlm::name).finish();
}

}  // namespace vlm
