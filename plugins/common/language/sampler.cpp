#include "language/sampler.h"

#include <iostream>

#include "keys/keys.h"
#include "npy/npy.h"
#include "results/results.h"

namespace language {
namespace {

using keys::Json;
using rt::Option;
using rt::Tensor;

constexpr const char *kPartial = ".json.partial", *kLogits = ".logits.npy",
                     *kAnswers = "answers.jsonl", *kReadable = "answers.txt";
constexpr int64_t kMaxAnswerBytes = 1 << 30;

std::vector<rt::images::Image> read_images(const Request& request) {
  std::vector<rt::images::Image> images;
  for (const std::string& path : request.images) images.push_back(rt::images::read(path));
  return images;
}

std::vector<rt::images::Size> sizes_of(const std::vector<rt::images::Image>& images) {
  std::vector<rt::images::Size> sizes;
  for (const rt::images::Image& image : images) sizes.push_back({image.width, image.height});
  return sizes;
}

}  // namespace

std::vector<Option> Sampler::options() {
  std::vector<Option> options = request_options();
  options.insert(
      options.end(),
      {keys::size("max_new_tokens", "The maximum tokens per answer")
           .defaults_to("256")
           .at_most(1 << 20),
       keys::size("batch_samples", "The answers that a rank generates at a time").defaults_to("8"),
       Option::boolean("save_logits", "Also write each answer's logits").defaults_to("false")});
  return sampling::TokenSampler::append_to(options, "0.0", "0");
}

Sampler::Sampler(const Model& model, const rt::Options& options, const rt::Task& task)
    : model_(model),
      task_(task),
      processor_(model.blueprint),
      sample_token_(options),
      max_new_tokens_(options.get<int64_t>("max_new_tokens")),
      batch_samples_(options.get<int64_t>("batch_samples")),
      saves_logits_(options.get<bool>("save_logits")),
      requests_(read_requests(options, processor_)) {
  for (const Request& request : requests_) rooms_.push_back(room_after(request, options));
  task.load(0, model.unit_count());
}

// The model never reads an answer's last token, so that one needs no position.
int64_t Sampler::room_after(const Request& request, const rt::Options& options) const {
  if (request.encoded.ids.empty() && request.images.empty() && request.clips.empty())
    options.refuse(options.has("conversation") ? "conversation" : "prompt", "prompt ",
                   &request - requests_.data(),
                   " has no tokens with its chat template; write one, or change model.chat_format");
  const std::optional<int64_t> limit = model_.max_length();
  if (!limit) return max_new_tokens_;
  const std::vector<rt::images::Size> sizes = sizes_of(read_images(request));
  const int64_t length =
      std::ssize(processor_.expand(request.encoded, sizes, request.clips, INT64_MAX).ids);
  if (length > *limit)
    options.refuse(options.has("conversation") ? "conversation" : "prompt", "prompt ",
                   &request - requests_.data(), " has ", length,
                   " tokens with its chat template, but the model has only ", *limit,
                   " positions; shorten it");
  return std::min(max_new_tokens_, *limit - length + 1);
}

rt::files::Path Sampler::path_of(int64_t number, const char* suffix) const {
  return task_.folder() / rt::text("answer-", rt::files::padded(number, 6), suffix);
}

void Sampler::begin() const {
  std::vector<rt::files::Path> planned{task_.folder() / kAnswers, task_.folder() / kReadable};
  for (int64_t number = 0; number < std::ssize(requests_); ++number) {
    planned.push_back(path_of(number, kPartial));
    if (saves_logits_) planned.push_back(path_of(number, kLogits));
  }
  results::Manifest(task_.folder(), model_.plugin_name).begin(planned);
}

rt::Batch Sampler::batch_of(int64_t first, int64_t count) const {
  const uint32_t flags = model_.caches_keys() ? RT_BATCH_CACHES_KEYS : 0;
  return task_.batch(first, count, flags, [&](int64_t number, const rt::Sample& sample) {
    const Request& request = requests_[number];
    const std::vector<rt::images::Image> decoded = read_images(request);
    // A long video would fill the memory with pixels that the model cannot use.
    const int64_t context = model_.context_length();
    if (!request.clips.empty() &&
        processor_.expand(request.encoded, sizes_of(decoded), request.clips, context).is_truncated)
      rt::refuse("with ", request.clips[0].video.files[0].name,
                 ", a prompt is longer than the model's ", context,
                 " positions; lower model.video_fps or model.video_max_pixels");
    processor_.fill(sample, request.encoded, decoded, request.clips, {}, INT64_MAX);
  });
}

bool Sampler::has_ended(const Answer& answer) const {
  return processor_.formatter.end_ids().contains(answer.ids.back());
}

// A finished answer leaves the batch.
void Sampler::run(int64_t piece) const {
  const int64_t first = piece * batch_samples_,
                count = std::min(batch_samples_, std::ssize(requests_) - first);
  const rt::Batch batch = batch_of(first, count);
  std::vector<Answer> answers;
  std::vector<int64_t> active;
  for (int64_t i = 0; i < count; ++i) {
    answers.push_back(
        {task_.key().uniform(rt::text("answer ", first + i).c_str(), max_new_tokens_)});
    active.push_back(i);
  }
  const std::unique_ptr<Generation> generation = model_.generate(batch);
  for (Tensor logits = generation->first();;) {
    if (!rt::is_finite(logits))
      rt::fail(
          "the logits are not finite; check the weights, or set precision.compute to bf16 or fp32");
    std::vector<float> uniforms;
    for (const int64_t i : active)
      uniforms.push_back(static_cast<float>(answers[i].uniforms[answers[i].ids.size()]));
    const Tensor chosen =
        sample_token_(logits, Tensor::of(uniforms, {std::ssize(active), 1})).in_main_memory();
    std::vector<int64_t> ids;
    for (int64_t row = 0; const int64_t i : std::exchange(active, {})) {
      Answer& answer = answers[i];
      if (saves_logits_) answer.logits.push_back(rt::narrow(logits, 0, row, 1));
      answer.ids.push_back(rt::elements<int64_t>(chosen.array())[row++]);
      if (has_ended(answer) || std::ssize(answer.ids) == rooms_[first + i]) continue;
      active.push_back(i);
      ids.push_back(answer.ids.back());
    }
    if (active.empty()) break;
    logits = generation->next(active, ids);
  }
  for (int64_t i = 0; i < count; ++i) write(first + i, answers[i]);
}

void Sampler::write(int64_t number, const Answer& answer) const {
  const Request& request = requests_[number];
  if (saves_logits_)
    npy::write(path_of(number, kLogits), rt::cat(answer.logits, 0).in_main_memory().array());
  rt::chat::Data line{{"answer", rt::tokenizers::trim(processor_.tokenizer.decode(answer.ids))},
                      {"ended", has_ended(answer)},
                      {"ids", answer.ids},
                      {"images", request.images},
                      {"prompt", request.prompt}};
  if (processor_.takes_videos()) line["videos"] = rt::chat::Data::array();
  for (const rt::chat::Clip& clip : request.clips) {
    std::vector<std::string> paths;
    for (const rt::video::File& file : clip.video.files) paths.push_back(file.path);
    line["videos"].push_back(clip.video.is_frames ? rt::chat::Data(paths)
                                                  : rt::chat::Data(paths[0]));
  }
  rt::files::write(path_of(number, kPartial),
                   line.dump(-1, ' ', false, Json::error_handler_t::replace) + '\n');
}

void Sampler::finish() const {
  std::string lines, readable;
  for (int64_t number = 0; number < std::ssize(requests_); ++number) {
    const std::string line = rt::files::read(path_of(number, kPartial), kMaxAnswerBytes);
    const Json parsed = Json::parse(line);
    const Json& prompt = parsed.at("prompt");
    const std::string answer = parsed.at("answer");
    std::cout << answer << '\n';
    readable += rt::text("Prompt: ", prompt.is_string() ? prompt.get<std::string>() : prompt.dump(),
                         "\nAnswer: ", answer, "\n\n");
    lines += line;
    remove(path_of(number, kPartial));
  }
  std::cout.flush();
  rt::files::write(task_.folder() / kAnswers, lines);
  rt::files::write(task_.folder() / kReadable, readable);
  results::Manifest(task_.folder(), model_.plugin_name).finish();
}

}  // namespace language
