#include "language/requests.h"

#include <runtime/kit/chat/record.hpp>
#include <runtime/kit/records/json.hpp>

namespace language {
namespace {

using rt::Option;
using rt::chat::Processor;
using rt::chat::Record;

Request request_of(const Processor& processor, rt::chat::Data prompt, const Record& record,
                   const rt::files::Path& folder) {
  Request request{std::move(prompt),
                  {},
                  {},
                  processor.encode(record.conversation, std::ssize(record.images),
                                   std::ssize(record.videos), /*add_generation_prompt=*/true)};
  for (const std::string& image : record.images) request.images.push_back(folder / image);
  for (const auto& [paths, is_frames, rate] : record.videos) {
    rt::chat::Video video{{}, is_frames, rate};
    for (const std::string& path : paths) video.files.push_back({folder / path, folder / path});
    request.clips.push_back(rt::chat::Clip::of(std::move(video), processor.settings.videos, {}));
  }
  return request;
}

// The files of one option, which the prompts take in order.
class MediaList {
 public:
  MediaList(const rt::Options& options, const char* key, const std::vector<std::string>& suffixes)
      : options_(options), key_(key) {
    if (options.has(key)) all_ = rt::files::find(options, suffixes, key);
  }

  bool is_given() const { return !all_.empty(); }
  bool has_more() const { return taken_ < all_.size(); }
  std::string take() {
    if (!has_more())
      options_.refuse(key_, "got ", all_.size(), " ", key_, "s, but the prompts take more");
    return all_[taken_++];
  }
  void check_all_taken() const {
    if (has_more())
      options_.refuse(key_, "got ", all_.size(), " ", key_, "s, but the prompts take ", taken_);
  }

 private:
  rt::Options options_;
  const char* key_;
  std::vector<rt::files::Path> all_;
  size_t taken_ = 0;
};

std::vector<Request> from_prompts(const rt::Options& options, const Processor& processor) {
  const auto prompts = options.get<std::vector<std::string>>("prompt");
  if (prompts.empty()) options.refuse("prompt", "got an empty list, expected at least one prompt");
  MediaList images(options, "image", rt::images::kExtensions),
      videos(options, "video", rt::video::kExtensions);
  std::vector<Request> requests;
  while (requests.size() < prompts.size() ||
         (prompts.size() == 1 && (images.has_more() || videos.has_more()))) {
    const std::string prompt =
        rt::tokenizers::checked_text(prompts[requests.size() % prompts.size()], "sample.prompt");
    Record record{{{{"user"}}}};
    rt::chat::Turn& turn = record.conversation.turns[0];
    if (images.is_given() && prompt.find(rt::chat::kImagePlaceholder) == std::string::npos)
      turn.add_image(/*has_own_line=*/true);
    if (videos.is_given() && prompt.find(rt::chat::kVideoPlaceholder) == std::string::npos)
      turn.add_video(/*has_own_line=*/true);
    turn.add_with_placeholders(prompt, processor.takes_images(), processor.takes_videos());
    for (int64_t i = 0; i < turn.image_count(); ++i) record.images.push_back(images.take());
    for (int64_t i = 0; i < turn.video_count(); ++i) record.videos.push_back({{videos.take()}});
    requests.push_back(request_of(processor, prompt, record, {}));
  }
  images.check_all_taken();
  videos.check_all_taken();
  return requests;
}

std::vector<Request> from_conversations(const rt::Options& options, const Processor& processor) {
  const rt::chat::ParseOptions parsing{.takes_images = processor.takes_images(),
                                       .takes_videos = processor.takes_videos(),
                                       .is_prompt = true};
  std::vector<Request> requests;
  for (const rt::files::Path& path : rt::files::expand_paths(options, "conversation")) {
    rt::records::for_each_ordered_json(path, [&](const rt::chat::Data& stored, int64_t /*line*/) {
      requests.push_back(request_of(processor, stored, rt::chat::parse_record(stored, parsing),
                                    path.parent_path()));
    });
  }
  if (requests.empty()) options.refuse("conversation", "got no record, expected at least one");
  return requests;
}

}  // namespace

std::vector<Option> request_options() {
  return {
      Option::string("prompt",
                     "The prompts. <image> or <video> marks a position; without it, one image "
                     "or video goes first")
          .list()
          .required()
          .instead_of("conversation"),
      Option::path("conversation",
                   "JSON files of conversations to continue. A final answer is left out")
          .list(),
      Option::path("image", "Images: files, folders or globs. A single prompt is repeated for each")
          .list()
          .instead_of("conversation"),
      Option::path("video", "Videos: files, folders or globs. A single prompt is repeated for each")
          .list()
          .instead_of("conversation")};
}

std::vector<Request> read_requests(const rt::Options& options, const Processor& processor) {
  return options.has("conversation") ? from_conversations(options, processor)
                                     : from_prompts(options, processor);
}

}  // namespace language
