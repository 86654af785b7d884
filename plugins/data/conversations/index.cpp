#include "index.h"

#include <deque>
#include <future>
#include <thread>

#include "records/json_records.h"
#include "records/skip_budget.h"

namespace conversations {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PictureFile, name, path, offset, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Indexed, name, damage, encoded.ids, encoded.is_answer, pictures)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Totals, cut, unanswered, damaged)

namespace {

using nlohmann::json;

constexpr size_t kChunkRecords = 256;

class Indexer {
 public:
  Indexer(const rt::Options& options, const vlm_inputs::Processor& processor,
          const records::Store::Add& add)
      : processor_(processor),
        add_(add),
        max_length_(options.get<int64_t>("max_length")),
        max_pixels_(options.get<int64_t>("max_pixels")),
        skips_(options) {}

  // Tokenizes on all cores, a chunk of records at a time, and keeps their order.
  void run(const Sources& sources) {
    try {
      sources.for_each([&](Pending pending) {
        chunk_.push_back(std::move(pending));
        if (chunk_.size() == kChunkRecords) start_chunk(std::thread::hardware_concurrency());
      });
      start_chunk(0);
    } catch (const Stop& stop) {
      rt::refuse(stop.what());
    }
    skips_.end_file();
    add_(records::packed(totals_));
  }

 private:
  // Passes the reader of records, which would lay an earlier record's fault at its current line.
  struct Stop : std::runtime_error {
    using runtime_error::runtime_error;
  };

  struct Looked {
    Indexed indexed;
    vlm_inputs::Sequence sequence{};
  };

  pictures::Size size_of(const PictureFile& file) const {
    if (std::error_code unreadable; !std::filesystem::is_regular_file(file.path, unreadable))
      rt::refuse("the picture ", file.path.substr(0, 1000),
                 " does not exist; check data.image_folder");
    if (!vlm_inputs::sizes_vary(processor_.settings.images)) return {1, 1};
    return pictures::upright_size(file.read(), file.name, max_pixels_);
  }

  Looked look_at(const Pending& pending) const {
    Looked looked{{pending.name}};
    Indexed& indexed = looked.indexed;
    try {
      const Record record = pending.parse(processor_.takes_pictures(), indexed.pictures);
      indexed.encoded = processor_.encode(record.turns, std::ssize(indexed.pictures));
      std::vector<pictures::Size> sizes;
      for (const PictureFile& file : indexed.pictures) sizes.push_back(size_of(file));
      looked.sequence = processor_.expand(indexed.encoded, sizes, max_length_);
    } catch (const rt::Error& error) {
      if (error.code() != RT_BAD_INPUT) throw;
      indexed.damage = rt::text(pending.name, ": ", error.what());
    } catch (const json::exception& error) {
      indexed.damage = rt::text(pending.name, ": it is not valid JSON in UTF-8: ", error.what());
    }
    return looked;
  }

  void store(const Looked& looked) {
    const auto& [indexed, sequence] = looked;
    const bool is_damaged = !indexed.damage.empty();
    try {
      is_damaged ? skips_.count_damaged(indexed.damage) : skips_.count_sound();
    } catch (const rt::Error& error) {
      throw Stop(error.what());
    }
    totals_.damaged += is_damaged ? 1 : 0;
    const bool has_answer = std::ranges::any_of(
        sequence.labels, [](int64_t label) { return label != RT_IGNORED_LABEL; });
    totals_.cut += sequence.is_cut ? 1 : 0;
    totals_.unanswered += is_damaged || has_answer ? 0 : 1;
    const auto length = static_cast<int32_t>(sequence.ids.size());
    add_(std::string(reinterpret_cast<const char*>(&length), sizeof(length)) +
         records::packed(indexed));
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
  int64_t max_length_, max_pixels_;
  records::SkipBudget skips_;
  Totals totals_;
  std::vector<Pending> chunk_;
  std::deque<std::future<std::vector<Looked>>> running_;
};

records::Store open_store(const rt::Options& options, const rt::Blueprint& model,
                          const vlm_inputs::Processor& processor) {
  const Sources sources(options);
  std::vector<files::Path> paths = sources.lists;
  json settings{processor.settings, model.property(vlm_inputs::kTokenizerProperty).value(),
                options.find<std::string>("image_folder").value_or("")};
  for (const char* key : {"max_length", "max_pixels", "max_skipped"})
    settings.push_back(options.get<int64_t>(key));
  for (const shards::Shard& shard : sources.shards) {
    paths.push_back(shard.path);
    settings.push_back(shard.excluded_keys);
  }
  // The index has the paths of pictures as they were reached from these.
  for (const files::Path& path : paths) settings.push_back(path.string());
  return {options, "conversations", records::packed(settings), paths,
          [&](const records::Store::Add& add) { Indexer(options, processor, add).run(sources); }};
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
