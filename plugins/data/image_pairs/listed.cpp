#include <nlohmann/json.hpp>

#include "pairs.h"
#include "pictures/pictures.h"
#include "records/json_records.h"
#include "records/skip_budget.h"

namespace image_pairs {
namespace {

using nlohmann::json;

class Listed : public Pairs {
 public:
  Listed(const rt::Options& options, std::vector<files::Path> lists, Needs needs)
      : lists_(std::move(lists)),
        image_(options.get<Names>("image_column")),
        control_(needs.control ? options.get<Names>("control_column") : Names()),
        caption_(needs.caption ? options.get<Names>("caption_column") : Names()),
        store_(options, "pairs",
               json{image_, control_, caption_, options.get<int64_t>("max_skipped")}.dump(), lists_,
               [&](const records::Store::Add& add) { index(add, records::SkipBudget(options)); }) {}

  int64_t size() const override { return store_.size(); }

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
        rt::refuse(name, ": ", error.what());
      }
    };
    return {name,
            picture(record[2]),
            control_.empty() ? Stored() : picture(record[3]),
            {name + ": its caption", record[4]}};
  }

 private:
  using Names = std::vector<std::string>;

  static std::string text_of(const json& record, const Names& names, const char* key) {
    for (const std::string& name : names) {
      if (!record.contains(name)) continue;
      if (record[name].is_string()) return record[name];
      rt::refuse("\"", name, "\" is of the type ", record[name].type_name(), ", expected a string");
    }
    if (!names.empty())
      rt::refuse("it has none of ", json(names), "; name its field in data.", key);
    return "";
  }

  // A record is its list, its line, and then its three texts or what is wrong with it.
  void index(const records::Store::Add& add, records::SkipBudget skips) const {
    for (size_t list = 0; list < lists_.size(); ++list) {
      const auto picture = [&](const json& record, const Names& names, const char* key) {
        const std::string listed = text_of(record, names, key);
        const files::Path path = lists_[list].parent_path() / listed;
        if (std::error_code unreadable; !names.empty() && !is_regular_file(path, unreadable))
          rt::refuse("the picture ", path.string().substr(0, 1000), " does not exist");
        return listed;
      };
      records::for_each_json(lists_[list], [&](const json& record, int64_t line) {
        json entry;
        try {
          entry = {list, line, picture(record, image_, "image_column"),
                   picture(record, control_, "control_column"),
                   text_of(record, caption_, "caption_column")};
        } catch (const rt::Error& error) {
          skips.spend_on(error.what());
          entry = {list, line, error.what()};
        }
        add(records::packed(entry));
      });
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
