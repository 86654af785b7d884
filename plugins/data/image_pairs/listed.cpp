#include <nlohmann/json.hpp>

#include "files/hash.h"
#include "pairs.h"
#include "pictures/pictures.h"
#include "records/json_records.h"
#include "records/skip_budget.h"

namespace image_pairs {
namespace {

using nlohmann::json;

constexpr int kIndexFormat = 3;
constexpr int64_t kHashedSamples = 64;

class Listed : public Pairs {
 public:
  Listed(const rt::Options& options, std::vector<files::Path> lists, Needs needs)
      : lists_(std::move(lists)),
        image_(options.get<Names>("image_column")),
        control_(needs.control ? options.get<Names>("control_column") : Names()),
        caption_(needs.caption ? options.get<Names>("caption_column") : Names()),
        store_(options, "pairs",
               json{kIndexFormat, image_, control_, caption_, options.get<int64_t>("max_skipped")}
                   .dump(),
               lists_,
               [&](const records::Store::Add& add) { index(add, records::SkipBudget(options)); }) {}

  int64_t size() const override { return store_.size(); }
  const std::vector<files::Path>& sample_files() const override { return lists_; }

  // The index follows only the images' sizes, so the bytes of a few are read afresh.
  uint64_t contents_hash() const override {
    files::Hash hash = files::Hash().add(store_.contents_hash());
    for (const int64_t index : files::spread(size(), kHashedSamples)) {
      for (const files::Path& image : images_of(index)) hash.add_bytes_of(image);
    }
    return hash.value();
  }

  Pair read(int64_t index) const override {
    const json record = json::from_msgpack(store_.record(index));
    const files::Path& list = lists_.at(record[0]);
    const std::string name = rt::text(list.string(), ":", record[1].get<int64_t>());
    if (record.size() == 3) rt::refuse(name, ": ", record[2].get<std::string>());
    const auto picture = [&](const std::string& listed) {
      const files::Path path = list.parent_path() / listed;
      try {
        return Stored{rt::text(name, ": ", path.string()),
                      files::read(path, pictures::kMaxFileBytes)};
      } catch (const rt::Error& error) {
        throw rt::Error(error.code(), rt::text(name, ": ", error.what()));
      }
    };
    return {name,
            picture(record[2]),
            control_.empty() ? Stored() : picture(record[3]),
            {name + ": its caption", record[4]}};
  }

 private:
  using Names = std::vector<std::string>;

  std::vector<files::Path> images_of(int64_t index) const {
    const json record = json::from_msgpack(store_.record(index));
    if (record.size() == 3) return {};
    const files::Path folder = lists_.at(record[0]).parent_path();
    std::vector images{folder / record[2].get<std::string>()};
    if (!control_.empty()) images.push_back(folder / record[3].get<std::string>());
    return images;
  }

  // Tables that were merged leave a field null or empty beside the one that is filled.
  static std::string text_of(const json& record, const Names& names, const char* key) {
    auto chosen = record.end();
    for (const std::string& name : names) {
      const auto field = record.find(name);
      if (field == record.end()) continue;
      if (chosen == record.end() || chosen->is_null() ||
          (*chosen == json("") && field->is_string()))
        chosen = field;
    }
    if (names.empty()) return "";
    if (chosen == record.end())
      rt::refuse("it has none of ", json(names), "; name its field in data.", key);
    if (chosen->is_string()) return *chosen;
    rt::refuse("\"", chosen.key(), "\" is of the type ", chosen->type_name(),
               ", expected a string");
  }

  // A record is its list, its line, and then its three texts or what is wrong with it.
  void index(const records::Store::Add& add, records::SkipBudget skips) const {
    for (size_t list = 0; list < lists_.size(); ++list) {
      files::Hash contents;
      const auto image = [&](const json& record, const Names& names, const char* key) {
        const files::Path listed = text_of(record, names, key);
        if (names.empty()) return listed.string();
        const files::Path path = lists_[list].parent_path() / listed;
        const auto seen = records::Seen::size_of(path);
        add.follow(path, seen);
        if (!seen.is_file())
          rt::refuse("the image ", path.string().substr(0, 1000), " does not exist");
        // An absolute path changes when the list moves with its images.
        contents.add((listed.is_absolute() ? listed.filename() : listed).native()).add(seen.size);
        return listed.string();
      };
      records::for_each_json(lists_[list], [&](const json& record, int64_t line) {
        Names texts;
        contents = {};
        try {
          texts = {image(record, image_, "image_column"), image(record, control_, "control_column"),
                   text_of(record, caption_, "caption_column")};
        } catch (const rt::Error& error) {
          if (error.code() != RT_BAD_INPUT) throw;
          skips.count_damaged(rt::text(lists_[list].string(), ":", line, ": ", error.what()));
          add(records::packed({list, line, error.what()}), "damaged");
          return;
        }
        skips.count_sound();
        add(records::packed({list, line, texts[0], texts[1], texts[2]}),
            std::to_string(contents.add(texts[2]).value()));
      });
      skips.end_file();
    }
  }

  std::vector<files::Path> lists_;
  Names image_, control_, caption_;  // empty if not needed
  records::Store store_;
};

}  // namespace

std::unique_ptr<Pairs> open_lists(const rt::Options& options, std::vector<files::Path> lists,
                                  Needs needs) {
  return std::make_unique<Listed>(options, std::move(lists), needs);
}

}  // namespace image_pairs
