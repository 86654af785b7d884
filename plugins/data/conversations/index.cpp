#include "index.h"

#include <deque>
#include <future>
#include <thread>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/skip_budget.hpp>

namespace conversations {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(ImageFile, name, path, offset, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Totals, cut, unanswered, damaged, left_out, longest, first_cut,
                                   first_unanswered)

// These keys are part of the cached index's format.
void to_json(nlohmann::json& stored, const Indexed& indexed) {
  stored = {{"name", indexed.name},
            {"damage", indexed.damage},
            {"encoded.ids", indexed.encoded.ids},
            {"encoded.is_answer", indexed.encoded.is_answer},
            {"pictures", indexed.images}};
}

void from_json(const nlohmann::json& stored, Indexed& indexed) {
  indexed = {stored.at("name"),
             stored.at("damage"),
             {stored.at("encoded.ids"), stored.at("encoded.is_answer")},
             stored.at("pictures")};
}

namespace {

using nlohmann::json;

constexpr int kIndexFormat = 6;
constexpr size_t kChunkRecords = 256;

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
        skips_(options) {}

  // Tokenizes on all cores, a chunk of records at a time, and keeps their order.
  void run(const Sources& sources, uint64_t format_hash) {
    sources.for_each([&](Pending pending) {
      chunk_.push_back(std::move(pending));
      if (chunk_.size() == kChunkRecords) start_chunk(std::thread::hardware_concurrency());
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

  rt::images::Size inspect(const ImageFile& file, Inspected& inspected) const {
    // A sample's length, validity and hash all depend on its images.
    if (file.size < 0)
      inspected.dependencies.emplace_back(file.path, rt::records::FileState::ends_of(file.path));
    if (!rt::files::is_file(file.path))
      rt::refuse("the image ", file.path.substr(0, 1000),
                 " does not exist; check data.image_folder");
    const rt::files::InputFile input(file.path);
    inspected.contents.add_ends_of(input, file.offset, file.size < 0 ? input.size() : file.size);
    if (!rt::chat::sizes_vary(processor_.settings.images)) return {1, 1};
    return rt::images::upright_size(file.read(), file.name, max_pixels_);
  }

  Inspected inspect(const Pending& pending) const {
    Inspected inspected{pending.file, {pending.name}};
    Indexed& indexed = inspected.indexed;
    try {
      const Record record = pending.parse(parsing_, indexed.images);
      inspected.is_excluded = !record.is_trained;
      if (inspected.is_excluded) return inspected;
      indexed.encoded = processor_.encode(record.conversation, std::ssize(indexed.images),
                                          std::ssize(record.videos));
      inspected.contents.add(
          rt::records::to_msgpack({indexed.encoded.ids, indexed.encoded.is_answer}));
      std::vector<rt::images::Size> sizes;
      for (const ImageFile& file : indexed.images) sizes.push_back(inspect(file, inspected));
      inspected.sequence = processor_.expand(indexed.encoded, sizes, max_length_);
      if (inspected.sequence.is_truncated)
        inspected.whole_length =
            std::ssize(processor_.expand(indexed.encoded, sizes, INT64_MAX).ids);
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
  size_t file_ = 0;
  rt::records::SkipBudget skips_;
  Totals totals_;
  std::vector<Pending> chunk_;
  std::deque<std::future<std::vector<Inspected>>> running_;
};

rt::records::Store open_store(const rt::Options& options, const rt::Blueprint& model,
                              const rt::chat::Processor& processor) {
  const Sources sources(options);
  std::vector<rt::files::Path> paths = sources.lists;
  const uint64_t format_hash = hash_of_format(model, processor.settings);
  const auto images = options.find<std::string>("image_folder");
  json settings{
      kIndexFormat,        format_hash,
      processor.settings,  options.get<bool>("drop_reasoning"),
      images.value_or(""), images ? std::filesystem::absolute(*images + "/").string() : ""};
  for (const char* key : {"max_length", "max_pixels", "max_skipped"})
    settings.push_back(options.get<int64_t>(key));
  for (const rt::shards::Shard& shard : sources.shards) {
    paths.push_back(shard.path);
    settings.push_back(shard.excluded_keys);
  }
  // The index stores image paths that are derived from these paths.
  for (const rt::files::Path& path : paths) settings.push_back(path.string());
  return {options, "conversations", rt::records::to_msgpack(settings), paths,
          [&](const rt::records::Store::Add& add) {
            Indexer(options, processor, add).run(sources, format_hash);
          }};
}

}  // namespace

Index::Index(const rt::Options& options, const rt::Blueprint& model,
             const rt::chat::Processor& processor)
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
