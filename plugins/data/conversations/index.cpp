#include "index.h"

#include <deque>
#include <future>
#include <thread>

#include "files/hash.h"
#include "records/json_records.h"
#include "records/skip_budget.h"

namespace conversations {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PictureFile, name, path, offset, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Indexed, name, damage, encoded.ids, encoded.is_answer, pictures)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Totals, cut, unanswered, damaged, left_out, longest, first_cut,
                                   first_unanswered)

namespace {

using nlohmann::json;

constexpr int kIndexFormat = 3;
constexpr size_t kChunkRecords = 256;

// Of all in the model's files that turns records into ids, without their paths.
uint64_t hash_of_format(const rt::Blueprint& model, const vlm_inputs::Settings& settings) {
  return files::Hash()
      .add(model.property(vlm_inputs::kTokenizerProperty).value())
      .add(settings.chat_template)
      .add(records::packed(settings.named_tokens))
      .value();
}

class Indexer {
 public:
  Indexer(const rt::Options& options, const vlm_inputs::Processor& processor,
          const records::Store::Add& add)
      : processor_(processor),
        add_(add),
        reading_{processor.takes_pictures(), options.get<bool>("drop_reasoning")},
        max_length_(options.get<int64_t>("max_length")),
        max_pixels_(options.get<int64_t>("max_pixels")),
        skips_(options) {}

  // Tokenizes on all cores, a chunk of records at a time, and keeps their order.
  void run(const Sources& sources, uint64_t format_hash) {
    sources.for_each([&](Pending pending) {
      chunk_.push_back(std::move(pending));
      if (chunk_.size() == kChunkRecords) start_chunk(std::thread::hardware_concurrency());
    });
    start_chunk(0);
    skips_.end_file();
    add_(records::packed(totals_), std::to_string(format_hash));
  }

 private:
  struct Looked {
    size_t file;
    Indexed indexed;
    bool is_left_out = false;
    vlm_inputs::Sequence sequence{};
    int64_t whole_length = 0;
    files::Hash contents{};
    std::vector<std::pair<std::string, records::Seen>> followed{};
  };

  pictures::Size look_at(const PictureFile& file, Looked& looked) const {
    // A sample's length, its damage and its hash all depend on its images.
    if (file.size < 0) looked.followed.emplace_back(file.path, records::Seen::ends_of(file.path));
    if (!files::is_file(file.path))
      rt::refuse("the image ", file.path.substr(0, 1000),
                 " does not exist; check data.image_folder");
    const files::Input input(file.path);
    looked.contents.add_ends_of(input, file.offset, file.size < 0 ? input.size() : file.size);
    if (!vlm_inputs::sizes_vary(processor_.settings.images)) return {1, 1};
    return pictures::upright_size(file.read(), file.name, max_pixels_);
  }

  Looked look_at(const Pending& pending) const {
    Looked looked{pending.file, {pending.name}};
    Indexed& indexed = looked.indexed;
    try {
      const Record record = pending.parse(reading_, indexed.pictures);
      looked.is_left_out = !record.is_trained;
      if (looked.is_left_out) return looked;
      indexed.encoded = processor_.encode(record.turns, std::ssize(indexed.pictures));
      looked.contents.add(records::packed({indexed.encoded.ids, indexed.encoded.is_answer}));
      std::vector<pictures::Size> sizes;
      for (const PictureFile& file : indexed.pictures) sizes.push_back(look_at(file, looked));
      looked.sequence = processor_.expand(indexed.encoded, sizes, max_length_);
      if (looked.sequence.is_cut)
        looked.whole_length = std::ssize(processor_.expand(indexed.encoded, sizes, INT64_MAX).ids);
    } catch (const rt::Error& error) {
      if (error.code() != RT_BAD_INPUT) throw;
      indexed.damage = rt::text(pending.name, ": ", error.what());
    } catch (const json::exception& error) {
      indexed.damage = rt::text(pending.name, ": it is not valid JSON in UTF-8: ", error.what());
    }
    return looked;
  }

  void count(const Looked& looked) {
    const std::string& name = looked.indexed.name;
    if (std::exchange(file_, looked.file) != looked.file) skips_.end_file();
    if (!looked.indexed.damage.empty()) {
      ++totals_.damaged;
      return skips_.count_damaged(looked.indexed.damage);
    }
    skips_.count_sound();
    totals_.left_out += looked.is_left_out ? 1 : 0;
    if (!looked.sequence.is_cut) return;
    totals_.longest = std::max(totals_.longest, looked.whole_length);
    if (totals_.cut++ == 0) totals_.first_cut = name;
    const bool has_answer = std::ranges::any_of(
        looked.sequence.labels, [](int64_t label) { return label != RT_IGNORED_LABEL; });
    if (!has_answer && totals_.unanswered++ == 0) totals_.first_unanswered = name;
  }

  void store(const Looked& looked) {
    count(looked);
    if (looked.is_left_out) return;
    for (const auto& [path, seen] : looked.followed) add_.follow(path, seen);
    const auto length = static_cast<int32_t>(looked.sequence.ids.size());
    add_(std::string(reinterpret_cast<const char*>(&length), sizeof(length)) +
             records::packed(looked.indexed),
         std::to_string(looked.contents.value()));
  }

  void start_chunk(size_t left_running) {
    running_.push_back(std::async(std::launch::async, [this, chunk = std::exchange(chunk_, {})] {
      std::vector<Looked> results;
      for (const Pending& pending : chunk) results.push_back(look_at(pending));
      return results;
    }));
    for (; running_.size() > left_running; running_.pop_front()) {
      for (const Looked& looked : running_.front().get()) store(looked);
    }
  }

  const vlm_inputs::Processor& processor_;
  const records::Store::Add& add_;
  Reading reading_;
  int64_t max_length_, max_pixels_;
  size_t file_ = 0;
  records::SkipBudget skips_;
  Totals totals_;
  std::vector<Pending> chunk_;
  std::deque<std::future<std::vector<Looked>>> running_;
};

records::Store open_store(const rt::Options& options, const rt::Blueprint& model,
                          const vlm_inputs::Processor& processor) {
  const Sources sources(options);
  std::vector<files::Path> paths = sources.lists;
  const uint64_t format_hash = hash_of_format(model, processor.settings);
  const auto images = options.find<std::string>("image_folder");
  json settings{
      kIndexFormat,        format_hash,
      processor.settings,  options.get<bool>("drop_reasoning"),
      images.value_or(""), images ? std::filesystem::absolute(*images + "/").string() : ""};
  for (const char* key : {"max_length", "max_pixels", "max_skipped"})
    settings.push_back(options.get<int64_t>(key));
  for (const shards::Shard& shard : sources.shards) {
    paths.push_back(shard.path);
    settings.push_back(shard.excluded_keys);
  }
  // The index has the paths of images as they were reached from these.
  for (const files::Path& path : paths) settings.push_back(path.string());
  return {options, "conversations", records::packed(settings), paths,
          [&](const records::Store::Add& add) {
            Indexer(options, processor, add).run(sources, format_hash);
          }};
}

}  // namespace

Index::Index(const rt::Options& options, const rt::Blueprint& model,
             const vlm_inputs::Processor& processor)
    : store_(open_store(options, model, processor)) {}

int64_t Index::length(int64_t index) const {
  int32_t length = 0;
  store_.part(index, 0, sizeof(length)).copy(reinterpret_cast<char*>(&length), sizeof(length));
  return length;
}

Indexed Index::operator[](int64_t index) const {
  return json::from_msgpack(store_.record(index).substr(sizeof(int32_t)));
}

Totals Index::totals() const {
  return json::from_msgpack(store_.record(size()));
}

}  // namespace conversations
