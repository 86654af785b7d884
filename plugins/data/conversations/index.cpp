#include "index.h"

#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/parallel.hpp>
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
constexpr int64_t kChunkEmbeddedBytes = 4 << 20;

class Indexer {
 public:
  Indexer(const rt::Options& options, const rt::chat::Processor& processor,
          const rt::records::Store::Add& add)
      : inspector_(options, processor), add_(add), skips_(options) {
    const json state = add.resumed();
    if (state.is_null()) return;
    stored_ = state[0];
    file_ = state[1];
    state[2].get_to(skips_);
    state[3].get_to(totals_);
  }

  // Tokenizes on all cores, a chunk of records at a time, and keeps their order.
  void run(const Sources& sources, uint64_t format_hash) {
    const auto store_chunk = [&](const std::vector<Inspected>& chunk) {
      for (const Inspected& inspected : chunk) store(inspected);
      stored_ += std::ssize(chunk);
      add_.mark([&] { return json::array({stored_, file_, skips_, totals_}); });
    };
    rt::records::InBatches<Pending, Inspected> tasks(
        [&](const Pending& pending) { return inspector_.inspect(pending); }, store_chunk,
        kChunkEmbeddedBytes);
    int64_t already_stored = stored_;
    sources.for_each([&](Pending pending) {
      add_.progress(pending.file, pending.fraction);
      if (already_stored-- > 0) return;
      const int64_t bytes = pending.embedded_bytes;
      tasks.add(std::move(pending), bytes);
    });
    tasks.finish();
    skips_.end_file();
    add_(rt::records::to_msgpack(totals_), std::to_string(format_hash));
  }

 private:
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
    if (!inspected.has_answer() && totals_.unanswered++ == 0) totals_.first_unanswered = name;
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

  Inspector inspector_;
  const rt::records::Store::Add& add_;
  int64_t stored_ = 0;  // the records so far, with the excluded ones
  size_t file_ = 0;
  rt::records::SkipBudget skips_;
  Totals totals_;
};

rt::records::Store open_store(const Sources& sources, const rt::Blueprint& model,
                              const rt::chat::Processor& processor) {
  const rt::Options& options = sources.options;
  const std::vector<rt::files::Path> paths = sources.files();
  const uint64_t format_hash = hash_of_format(model, processor.settings);
  const auto images = options.find<std::string>("image_folder");
  json settings{kIndexFormat,        format_hash,
                processor.settings,  options.get<bool>("drop_reasoning"),
                images.value_or(""), images ? rt::files::absolute(*images + "/").string() : ""};
  for (const char* key :
       {"max_length", "max_pixels", "max_skipped", "max_video_frames", "max_video_seconds"})
    settings.push_back(options.get<int64_t>(key));
  for (const rt::shards::Shard& shard : sources.shards) settings.push_back(shard.excluded_keys);
  // The index stores image paths that are derived from these paths.
  for (const rt::files::Path& path : paths) settings.push_back(path.string());
  return {options, "conversations", rt::records::to_msgpack(settings), paths,
          [&](const rt::records::Store::Add& add) {
            Indexer(options, processor, add).run(sources, format_hash);
          }};
}

}  // namespace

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
  Indexed indexed = json::from_msgpack(store_.record(index).substr(sizeof(int32_t)));
  const auto load = [&](MediaFile& file) {
    if (file.embedded >= 0)
      file.bytes = std::make_shared<const std::string>(embedded_.read(file.embedded, 0, file.size));
  };
  std::ranges::for_each(indexed.media.images, load);
  for (VideoFiles& video : indexed.media.videos) std::ranges::for_each(video.files, load);
  return indexed;
}

Totals Index::totals() const {
  return json::from_msgpack(store_.record(size()));
}

}  // namespace conversations
