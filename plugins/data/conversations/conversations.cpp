#include <deque>
#include <future>
#include <thread>

#include "record.h"
#include "records/json_records.h"
#include "shards/shards.h"
#include "vlm_inputs/processor.h"

namespace conversations {
namespace {

using nlohmann::json;
using records::packed;
using rt::Option;

constexpr int64_t kMaxRecordBytes = 1 << 26;
constexpr size_t kChunkRecords = 256;

// A file, or a stretch of a shard.
struct PictureFile {
  std::string read() const {
    return size < 0 ? files::read(path, pictures::kMaxFileBytes) : files::read(path, offset, size);
  }

  std::string name, path;
  int64_t offset = 0, size = -1;
};

// What the index has of a sample, after its length as an int32.
struct Indexed {
  std::string name, damage{};
  vlm_inputs::Ids ids{};
  std::vector<bool> is_answer{};
  std::vector<PictureFile> pictures{};
};

// The index's last record.
struct Totals {
  int64_t cut = 0, unanswered = 0, damaged = 0;
};

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PictureFile, name, path, offset, size)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Indexed, name, damage, ids, is_answer, pictures)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Totals, cut, unanswered, damaged)

// A sample that has yet to be looked at.
struct Pending {
  std::string name;
  std::function<Record(std::vector<PictureFile>& pictures)> parse;
};

Record parse_member(const shards::Entry& entry, std::vector<PictureFile>& found) {
  const json stored = json::parse(entry.read({"json"}, kMaxRecordBytes));
  Record record = parse_record(stored);
  shards::Parts parts;
  for (const auto& [part, extent] : entry.parts) {
    if (files::has_ending("." + part, pictures::kEndings)) parts.push_back(part);
  }
  // The order is the record's if it names the members, and else 1.jpg, 2.jpg, 10.jpg.
  std::ranges::sort(parts, {},
                    [](const std::string& part) { return std::pair(part.rfind('.'), part); });
  shards::Parts named;
  for (const std::string& name : record.pictures) {
    const std::string lower = files::lower_case(name);
    named.push_back(entry.parts.contains(lower) ? lower : lower.substr(lower.find('.') + 1));
  }
  if (!named.empty() && std::ranges::is_permutation(named, parts)) parts = named;
  for (const std::string& part : parts) {
    const auto [offset, size] = entry.parts.at(part);
    if (size > pictures::kMaxFileBytes)
      rt::refuse("its .", part, " has over ", pictures::kMaxFileBytes, " bytes");
    found.push_back({"its ." + part, entry.shard, offset, size});
  }
  return record;
}

class Conversations {
 public:
  static constexpr const char* name = "conversations";
  static constexpr const char* summary =
      "Conversations with pictures, from LLaVA JSON, JSON lines or tar shards";

  static std::vector<Option> options() {
    return {
        files::path_option(),
        shards::split_option(),
        Option::path("image_folder",
                     "What the records' pictures are relative to. Default: their file's folder"),
        Option::integer("max_length", "The most tokens in a sample, those of pictures included")
            .defaults_to("4096")
            .at_least(2)
            .at_most(1 << 24),
        pictures::limit_option(),
        records::cache_option(),
    };
  }

  Conversations(const rt::Options& options, const rt::Blueprint& model)
      : options_(options),
        processor_(model),
        max_length_(options.get<int64_t>("max_length")),
        max_pixels_(options.get<int64_t>("max_pixels")),
        store_(open_store(model)) {
    const Totals totals = json::from_msgpack(store_.record(size()));
    const std::string report = rt::text("of ", size(), " conversations, ", totals.cut,
                                        " are cut at data.max_length = ", max_length_, ", and ",
                                        totals.unanswered, " have no answer left");
    if (totals.unanswered + totals.damaged == size())
      options.refuse("max_length", report, ", so there is nothing to learn from");
    totals.cut + totals.unanswered > 0 ? rt::warn(report) : rt::log(report);
  }

  int64_t size() const { return store_.size() - 1; }
  int64_t length(int64_t index) const {
    int32_t length = 0;
    store_.part(index, 0, sizeof(length)).copy(reinterpret_cast<char*>(&length), sizeof(length));
    return length;
  }

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    const Indexed indexed = json::from_msgpack(store_.record(index).substr(sizeof(int32_t)));
    sample.set_name(indexed.name);
    std::vector<pictures::Picture> decoded;
    rt::as_damage([&] {
      if (!indexed.damage.empty()) rt::refuse(indexed.damage);
      for (const PictureFile& file : indexed.pictures)
        decoded.push_back(
            pictures::decode(file.read(), indexed.name + ": " + file.name, max_pixels_));
    });
    processor_.fill(sample, {indexed.ids, indexed.is_answer}, decoded, max_length_);
  }

 private:
  struct Looked {
    Indexed indexed;
    vlm_inputs::Sequence sequence{};
  };

  records::Store open_store(const rt::Blueprint& model) const {
    std::vector<shards::Shard> shards;
    std::vector<files::Path> lists;
    for (const files::Path& path : files::named(options_)) {
      const std::vector<shards::Shard> found = shards::find(options_, path);
      shards.insert(shards.end(), found.begin(), found.end());
      if (!found.empty()) continue;
      const std::vector<files::Path> here =
          is_directory(path) ? files::in_folder(path, {".json", ".jsonl", ".ndjson"})
                             : std::vector{path};
      if (here.empty())
        options_.refuse("path", path.string(), " has no .json, .jsonl or .tar file");
      lists.insert(lists.end(), here.begin(), here.end());
    }
    std::vector<files::Path> sources = lists;
    json settings{processor_.settings,
                  model.property(vlm_inputs::kTokenizerProperty).value(),
                  max_length_,
                  max_pixels_,
                  options_.find<std::string>("image_folder").value_or(""),
                  options_.get<int64_t>("max_skipped")};
    for (const shards::Shard& shard : shards) {
      sources.push_back(shard.path);
      settings.push_back(shard.excluded_keys);
    }
    return {options_, name, packed(settings), sources,
            [&](const records::Store::Add& add) { index(lists, shards, add); }};
  }

  void for_each_pending(const std::vector<files::Path>& lists,
                        const std::vector<shards::Shard>& shards,
                        const std::function<void(Pending)>& visit) const {
    for (const files::Path& list : lists) {
      const files::Path folder =
          options_.find<std::string>("image_folder").value_or(list.parent_path());
      int64_t number = 0;
      records::for_each_json(list, [&](const json& stored, int64_t line) {
        const std::string id = stored.contains("id") ? rt::text(" (id ", stored.at("id"), ")") : "";
        visit({rt::text(list.string(), ":", line, ": record ", ++number, id),
               [=](std::vector<PictureFile>& found) {
                 Record record = parse_record(stored);
                 for (const std::string& picture : record.pictures)
                   found.push_back({folder / picture, folder / picture});
                 return record;
               }});
      });
    }
    if (shards.empty()) return;
    const shards::Samples samples(options_, shards, {{"json"}});
    for (int64_t i = 0; i < samples.size(); ++i)
      visit({samples[i].name(), std::bind_front(parse_member, samples[i])});
  }

  Looked look_at(const Pending& pending) const {
    Looked looked{{pending.name}};
    std::vector<PictureFile>& files = looked.indexed.pictures;
    try {
      const Record record = pending.parse(files);
      const vlm_inputs::Encoded encoded = processor_.encode(record.turns, std::ssize(files));
      std::vector<pictures::Size> sizes;
      for (const PictureFile& file : files) {
        if (std::error_code unreadable; !std::filesystem::is_regular_file(file.path, unreadable))
          rt::refuse("the picture ", file.path.substr(0, 1000),
                     " does not exist; check data.image_folder");
        const bool matters = vlm_inputs::sizes_vary(processor_.settings.images);
        sizes.push_back(matters ? pictures::upright_size(file.read(), file.name, max_pixels_)
                                : pictures::Size{1, 1});
      }
      looked.sequence = processor_.expand(encoded, sizes, max_length_);
      looked.indexed.ids = encoded.ids;
      looked.indexed.is_answer = encoded.is_answer;
    } catch (const rt::Error& error) {
      if (error.code() != RT_BAD_INPUT) throw;
      looked.indexed.damage = rt::text(pending.name, ": ", error.what());
    } catch (const json::exception& error) {
      looked.indexed.damage =
          rt::text(pending.name, ": it is not valid JSON in UTF-8: ", error.what());
    }
    return looked;
  }

  // Tokenizes on all cores, a chunk of records at a time, and keeps their order.
  void index(const std::vector<files::Path>& lists, const std::vector<shards::Shard>& shards,
             const records::Store::Add& add) const {
    Totals totals;
    const auto store = [&](const Looked& looked) {
      const auto& [indexed, sequence] = looked;
      const bool is_damaged = !indexed.damage.empty();
      if (is_damaged && ++totals.damaged > options_.get<int64_t>("max_skipped"))
        throw Stop{indexed.damage + ". To skip such samples, raise data.max_skipped"};
      totals.cut += sequence.is_cut ? 1 : 0;
      const bool has_answer = std::ranges::any_of(
          sequence.labels, [](int64_t label) { return label != RT_IGNORED_LABEL; });
      totals.unanswered += is_damaged || has_answer ? 0 : 1;
      const auto length = static_cast<int32_t>(sequence.ids.size());
      add(std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + packed(indexed));
    };
    std::deque<std::future<std::vector<Looked>>> running;
    std::vector<Pending> chunk;
    const auto flush = [&](size_t left_running) {
      running.push_back(std::async(std::launch::async, [this, all = std::exchange(chunk, {})] {
        std::vector<Looked> results;
        for (const Pending& pending : all) results.push_back(look_at(pending));
        return results;
      }));
      for (; running.size() > left_running; running.pop_front())
        std::ranges::for_each(running.front().get(), store);
    };
    try {
      for_each_pending(lists, shards, [&](Pending pending) {
        chunk.push_back(std::move(pending));
        if (chunk.size() == kChunkRecords) flush(std::thread::hardware_concurrency());
      });
      flush(0);
    } catch (const Stop& stop) {
      rt::refuse(stop.message);
    }
    add(packed(totals));
  }

  // Passes the reader of records, which would lay an earlier record's fault at its current line.
  struct Stop {
    std::string message;
  };

  rt::Options options_;
  vlm_inputs::Processor processor_;
  int64_t max_length_, max_pixels_;
  records::Store store_;
};

}  // namespace
}  // namespace conversations

RT_DATASET_PLUGIN(conversations::Conversations)
