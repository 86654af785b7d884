#include "index.h"

#include <deque>
#include <future>
#include <thread>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/skip_budget.hpp>

namespace conversations {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(MediaFile, name, path, offset, size, embedded)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(VideoFiles, files, clip.video.is_frames,
                                   clip.video.frames_per_second, clip.frame_count, clip.frames,
                                   clip.size.width, clip.size.height)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Media, images, videos)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Totals, cut, unanswered, damaged, left_out, longest, first_cut,
                                   first_unanswered)

// These keys are part of the cached index's format.
void to_json(nlohmann::json& stored, const Indexed& indexed) {
  stored = {{"name", indexed.name},
            {"damage", indexed.damage},
            {"encoded.ids", indexed.encoded.ids},
            {"encoded.is_answer", indexed.encoded.is_answer},
            {"media", indexed.media}};
}

void from_json(const nlohmann::json& stored, Indexed& indexed) {
  indexed = {stored.at("name"),
             stored.at("damage"),
             {stored.at("encoded.ids"), stored.at("encoded.is_answer")},
             stored.at("media")};
}

namespace {

using nlohmann::json;

constexpr int kIndexFormat = 4;
constexpr size_t kChunkRecords = 256;
constexpr int64_t kChunkEmbeddedBytes = 4 << 20;

// Hashes everything in the model's files that affects token ids, but not their paths.
uint64_t hash_of_format(const rt::Blueprint& model, const rt::chat::Settings& settings) {
  return rt::files::Hash()
      .add(model.property(rt::chat::kTokenizerProperty).value())
      .add(settings.chat_template)
      .add(rt::records::to_msgpack(settings.named_tokens))
      .value();
}

class Indexer {
 public:
  Indexer(const rt::Options& options, const rt::chat::Processor& processor,
          const rt::records::Store::Add& add)
      : processor_(processor),
        add_(add),
        parsing_{processor.takes_images(), processor.takes_videos(),
                 options.get<bool>("drop_reasoning")},
        max_length_(options.get<int64_t>("max_length")),
        max_pixels_(options.get<int64_t>("max_pixels")),
        video_limits_(video_limits(options)),
        skips_(options) {}

  // Tokenizes on all cores, a chunk of records at a time, and keeps their order.
  void run(const Sources& sources, uint64_t format_hash) {
    sources.for_each([&](Pending pending) {
      chunk_bytes_ += pending.embedded_bytes;
      chunk_.push_back(std::move(pending));
      if (chunk_.size() == kChunkRecords || chunk_bytes_ >= kChunkEmbeddedBytes)
        start_chunk(std::thread::hardware_concurrency());
    });
    start_chunk(0);
    skips_.end_file();
    add_(rt::records::to_msgpack(totals_), std::to_string(format_hash));
  }

 private:
  struct Inspected {
    size_t file;
    Indexed indexed;
    bool is_excluded = false;
    rt::chat::Sequence sequence{};
    int64_t whole_length = 0;
    rt::files::Hash contents{};
    std::vector<std::pair<std::string, rt::records::FileState>> dependencies{};
  };

  // A sample's length, validity and hash all depend on its images and videos.
  static void track(const MediaFile& file, const char* noun, Inspected& inspected) {
    if (file.bytes) {
      inspected.contents.add_ends_of(*file.bytes);
      return;
    }
    if (file.size < 0)
      inspected.dependencies.emplace_back(file.path, rt::records::FileState::ends_of(file.path));
    if (!rt::files::is_file(file.path))
      rt::refuse("the ", noun, " ", file.path.substr(0, 1000),
                 " does not exist; check data.image_folder");
    const rt::files::InputFile input(file.path);
    inspected.contents.add_ends_of(input, file.offset, file.size < 0 ? input.size() : file.size);
  }

  rt::images::Size inspect(const MediaFile& file, Inspected& inspected) const {
    track(file, "image", inspected);
    if (!rt::chat::sizes_vary(processor_.settings.images)) return {1, 1};
    return rt::images::upright_size(rt::chat::read_image_file(file), file.name, max_pixels_);
  }

  rt::chat::Clip inspect(VideoFiles& stored, Inspected& inspected) const {
    rt::chat::Video video = stored.clip.video;
    for (const MediaFile& file : stored.files) {
      track(file, video.is_frames ? "frame" : "video", inspected);
      video.files.push_back(static_cast<const rt::video::File&>(file));
    }
    inspected.contents.add(rt::text(video.frames_per_second));
    stored.clip = rt::chat::Clip::of(std::move(video), processor_.settings.videos, video_limits_);
    return stored.clip;
  }

  Inspected inspect(const Pending& pending) const {
    Inspected inspected{pending.file, {pending.name}};
    Indexed& indexed = inspected.indexed;
    try {
      const Record record = pending.parse(parsing_, indexed.media);
      inspected.is_excluded = !record.is_trained;
      if (inspected.is_excluded) return inspected;
      indexed.encoded = processor_.encode(record.conversation, std::ssize(indexed.media.images),
                                          std::ssize(indexed.media.videos));
      inspected.contents.add(
          rt::records::to_msgpack({indexed.encoded.ids, indexed.encoded.is_answer}));
      std::vector<rt::images::Size> sizes;
      for (const MediaFile& file : indexed.media.images) sizes.push_back(inspect(file, inspected));
      std::vector<rt::chat::Clip> clips;
      for (VideoFiles& video : indexed.media.videos) clips.push_back(inspect(video, inspected));
      inspected.sequence = processor_.expand(indexed.encoded, sizes, clips, max_length_);
      if (inspected.sequence.is_truncated)
        inspected.whole_length =
            std::ssize(processor_.expand(indexed.encoded, sizes, clips, INT64_MAX).ids);
    } catch (const rt::Error& error) {
      if (error.code() != RT_BAD_INPUT) throw;
      indexed.damage = rt::text(pending.name, ": ", error.what());
    } catch (const json::exception& error) {
      indexed.damage = rt::text(pending.name, ": it is not valid JSON in UTF-8: ", error.what());
    }
    return inspected;
  }

  void count(const Inspected& inspected) {
    const std::string& name = inspected.indexed.name;
    if (std::exchange(file_, inspected.file) != inspected.file) skips_.end_file();
    if (!inspected.indexed.damage.empty()) {
      ++totals_.damaged;
      return skips_.count_damaged(inspected.indexed.damage);
    }
    skips_.count_valid();
    totals_.left_out += inspected.is_excluded ? 1 : 0;
    if (!inspected.sequence.is_truncated) return;
    totals_.longest = std::max(totals_.longest, inspected.whole_length);
    if (totals_.cut++ == 0) totals_.first_cut = name;
    const bool has_answer = std::ranges::any_of(
        inspected.sequence.labels, [](int64_t label) { return label != RT_IGNORED_LABEL; });
    if (!has_answer && totals_.unanswered++ == 0) totals_.first_unanswered = name;
  }

  void store(const Inspected& inspected) {
    count(inspected);
    if (inspected.is_excluded) return;
    for (const auto& [path, state] : inspected.dependencies) add_.depend_on(path, state);
    const auto length = static_cast<int32_t>(inspected.sequence.ids.size());
    add_(std::string(reinterpret_cast<const char*>(&length), sizeof(length)) +
             rt::records::to_msgpack(inspected.indexed),
         std::to_string(inspected.contents.value()));
  }

  void start_chunk(size_t left_running) {
    chunk_bytes_ = 0;
    running_.push_back(std::async(std::launch::async, [this, chunk = std::exchange(chunk_, {})] {
      std::vector<Inspected> results;
      for (const Pending& pending : chunk) results.push_back(inspect(pending));
      return results;
    }));
    for (; running_.size() > left_running; running_.pop_front()) {
      for (const Inspected& inspected : running_.front().get()) store(inspected);
    }
  }

  const rt::chat::Processor& processor_;
  const rt::records::Store::Add& add_;
  ParseOptions parsing_;
  int64_t max_length_, max_pixels_;
  rt::video::Limits video_limits_;
  size_t file_ = 0;
  rt::records::SkipBudget skips_;
  Totals totals_;
  std::vector<Pending> chunk_;
  int64_t chunk_bytes_ = 0;
  std::deque<std::future<std::vector<Inspected>>> running_;
};

rt::records::Store open_store(const Sources& sources, const rt::Blueprint& model,
                              const rt::chat::Processor& processor) {
  const rt::Options& options = sources.options;
  std::vector<rt::files::Path> paths = sources.lists;
  const uint64_t format_hash = hash_of_format(model, processor.settings);
  const auto images = options.find<std::string>("image_folder");
  json settings{
      kIndexFormat,        format_hash,
      processor.settings,  options.get<bool>("drop_reasoning"),
      images.value_or(""), images ? std::filesystem::absolute(*images + "/").string() : ""};
  for (const char* key :
       {"max_length", "max_pixels", "max_skipped", "max_video_frames", "max_video_seconds"})
    settings.push_back(options.get<int64_t>(key));
  for (const rt::shards::Shard& shard : sources.shards) {
    paths.push_back(shard.path);
    settings.push_back(shard.excluded_keys);
  }
  paths.insert(paths.end(), sources.parquet_files.begin(), sources.parquet_files.end());
  // The index stores image paths that are derived from these paths.
  for (const rt::files::Path& path : paths) settings.push_back(path.string());
  return {options, "conversations", rt::records::to_msgpack(settings), paths,
          [&](const rt::records::Store::Add& add) {
            Indexer(options, processor, add).run(sources, format_hash);
          }};
}

}  // namespace

rt::video::Limits video_limits(const rt::Options& options) {
  return {std::min(rt::video::Limits().max_pixels, options.get<int64_t>("max_pixels")),
          options.get<int64_t>("max_video_frames"),
          static_cast<double>(options.get<int64_t>("max_video_seconds"))};
}

Index::Index(const rt::Options& options, const rt::Blueprint& model,
             const rt::chat::Processor& processor)
    : Index(Sources(options), model, processor) {}

Index::Index(const Sources& sources, const rt::Blueprint& model,
             const rt::chat::Processor& processor)
    : store_(open_store(sources, model, processor)),
      embedded_(sources.options, sources.parquet_files, std::nullopt) {}

int64_t Index::length(int64_t index) const {
  int32_t length = 0;
  store_.part(index, 0, sizeof(length)).copy(reinterpret_cast<char*>(&length), sizeof(length));
  return length;
}

Indexed Index::operator[](int64_t index) const {
  return json::from_msgpack(store_.record(index).substr(sizeof(int32_t)));
}

rt::video::File Index::opened(const MediaFile& file) const {
  rt::video::File open = static_cast<const rt::video::File&>(file);
  if (file.embedded >= 0)
    open.bytes = std::make_shared<const std::string>(embedded_.read(file.embedded, 0, file.size));
  return open;
}

std::vector<rt::chat::Clip> Index::clips_of(const Indexed& indexed) const {
  std::vector<rt::chat::Clip> clips;
  for (const auto& [files, clip] : indexed.media.videos) {
    clips.push_back(clip);
    for (const MediaFile& file : files) clips.back().video.files.push_back(opened(file));
  }
  return clips;
}

Totals Index::totals() const {
  return json::from_msgpack(store_.record(size()));
}

}  // namespace conversations
