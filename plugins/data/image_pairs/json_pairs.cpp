#include <nlohmann/json.hpp>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/images.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/skip_budget.hpp>

#include "pairs.h"

namespace image_pairs {
namespace {

using nlohmann::json;

constexpr int kIndexFormat = 3;
constexpr int64_t kHashedSamples = 64;

class JsonPairs : public Pairs {
 public:
  JsonPairs(const rt::Options& options, std::vector<rt::files::Path> lists, RequiredParts needs)
      : lists_(std::move(lists)),
        image_(options.get<Names>("image_column")),
        control_(needs.control ? options.get<Names>("control_column") : Names()),
        caption_(needs.caption ? options.get<Names>("caption_column") : Names()),
        store_(options, "pairs",
               json{kIndexFormat, image_, control_, caption_, options.get<int64_t>("max_skipped")}
                   .dump(),
               lists_, [&](const rt::records::Store::Add& add) {
                 index(add, rt::records::SkipBudget(options));
               }) {}

  int64_t size() const override { return store_.size(); }
  const std::vector<rt::files::Path>& sample_files() const override { return lists_; }

  // The index tracks only the images' sizes, so this also hashes the bytes of a few images.
  uint64_t contents_hash() const override {
    rt::files::Hash hash = rt::files::Hash().add(store_.contents_hash());
    for (const int64_t index : rt::files::evenly_spaced(size(), kHashedSamples)) {
      for (const rt::files::Path& image : images_of(index)) hash.add_bytes_of(image);
    }
    return hash.value();
  }

  Pair read(int64_t index) const override {
    const json record = json::from_msgpack(store_.record(index));
    const rt::files::Path& list = lists_.at(record[0]);
    const std::string name = rt::text(list.string(), ":", record[1].get<int64_t>());
    if (record.size() == 3) rt::refuse(name, ": ", record[2].get<std::string>());
    const auto image = [&](const std::string& listed) {
      const rt::files::Path path = list.parent_path() / listed;
      try {
        return Blob{rt::text(name, ": ", path.string()),
                    rt::files::read(path, rt::images::kMaxFileBytes)};
      } catch (const rt::Error& error) {
        throw rt::Error(error.code(), rt::text(name, ": ", error.what()));
      }
    };
    return {name,
            image(record[2]),
            control_.empty() ? Blob() : image(record[3]),
            {name + ": its caption", record[4]}};
  }

 private:
  using Names = std::vector<std::string>;

  std::vector<rt::files::Path> images_of(int64_t index) const {
    const json record = json::from_msgpack(store_.record(index));
    if (record.size() == 3) return {};
    const rt::files::Path folder = lists_.at(record[0]).parent_path();
    std::vector images{folder / record[2].get<std::string>()};
    if (!control_.empty()) images.push_back(folder / record[3].get<std::string>());
    return images;
  }

  // Merged tables leave one field null or empty beside the one that is filled.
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

  // Each stored record is [file number, line, image, control, caption], or [file number, line,
  // error].
  void index(const rt::records::Store::Add& add, rt::records::SkipBudget skips) const {
    for (size_t list = 0; list < lists_.size(); ++list) {
      rt::files::Hash contents;
      const auto image = [&](const json& record, const Names& names, const char* key) {
        const rt::files::Path listed = text_of(record, names, key);
        if (names.empty()) return listed.string();
        const rt::files::Path path = lists_[list].parent_path() / listed;
        const auto state = rt::records::FileState::size_of(path);
        add.depend_on(path, state);
        if (!state.is_file())
          rt::refuse("the image ", path.string().substr(0, 1000), " does not exist");
        // An absolute path is not hashed, since it changes when the dataset is moved.
        contents.add((listed.is_absolute() ? listed.filename() : listed).native()).add(state.size);
        return listed.string();
      };
      rt::records::for_each_json(lists_[list], [&](const json& record, int64_t line) {
        Names texts;
        contents = {};
        try {
          texts = {image(record, image_, "image_column"), image(record, control_, "control_column"),
                   text_of(record, caption_, "caption_column")};
        } catch (const rt::Error& error) {
          if (error.code() != RT_BAD_INPUT) throw;
          skips.count_damaged(rt::text(lists_[list].string(), ":", line, ": ", error.what()));
          add(rt::records::to_msgpack({list, line, error.what()}), "damaged");
          return;
        }
        skips.count_valid();
        add(rt::records::to_msgpack({list, line, texts[0], texts[1], texts[2]}),
            std::to_string(contents.add(texts[2]).value()));
      });
      skips.end_file();
    }
  }

  std::vector<rt::files::Path> lists_;
  Names image_, control_, caption_;  // empty if not needed
  rt::records::Store store_;
};

}  // namespace

std::unique_ptr<Pairs> open_lists(const rt::Options& options, std::vector<rt::files::Path> lists,
                                  RequiredParts needs) {
  return std::make_unique<JsonPairs>(options, std::move(lists), needs);
}

}  // namespace image_pairs
