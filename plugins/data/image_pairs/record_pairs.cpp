#include <nlohmann/json.hpp>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/images.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/skip_budget.hpp>

#include "pairs.h"
#include "tables/embedded.h"

namespace image_pairs {
namespace {

using nlohmann::json;
using rt::files::Path;

constexpr int kIndexFormat = 3;
constexpr int64_t kHashedSamples = 64;

std::vector<Path> joined(std::vector<Path> first, const std::vector<Path>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

// Each stored record is [file number, line or row, image, control, caption], or [file number, line
// or row, error]. An image is its path, or [name, number, size] if it is embedded.
class RecordPairs : public Pairs {
 public:
  RecordPairs(const rt::Options& options, std::vector<Path> lists, std::vector<Path> parquet_files,
              RequiredParts needs)
      : lists_(std::move(lists)),
        parquet_files_(std::move(parquet_files)),
        files_(joined(lists_, parquet_files_)),
        image_(options.get<Names>("image_column")),
        control_(needs.control ? options.get<Names>("control_column") : Names()),
        caption_(needs.caption ? options.get<Names>("caption_column") : Names()),
        store_(options, "pairs",
               json{kIndexFormat, image_, control_, caption_, options.get<int64_t>("max_skipped")}
                   .dump(),
               files_,
               [&](const rt::records::Store::Add& add) {
                 index(add, rt::records::SkipBudget(options));
               }),
        embedded_(options, parquet_files_, columns()) {}

  int64_t size() const override { return store_.size(); }
  const std::vector<Path>& sample_files() const override { return files_; }

  // The index tracks only the sizes of image files, so this also hashes the bytes of a few.
  uint64_t contents_hash() const override {
    rt::files::Hash hash = rt::files::Hash().add(store_.contents_hash());
    for (const int64_t index : rt::files::evenly_spaced(size(), kHashedSamples)) {
      for (const Path& image : image_files_of(index)) hash.add_bytes_of(image);
    }
    return hash.value();
  }

  Pair read(int64_t index) const override {
    const json record = json::from_msgpack(store_.record(index));
    const std::string name = name_of(record[0], record[1]);
    if (record.size() == 3) rt::refuse(name, ": ", record[2].get<std::string>());
    const auto image = [&](const json& stored) {
      if (stored.is_array()) {
        return Blob{rt::text(name, ": ", stored[0].get<std::string>()),
                    embedded_.read(stored[1], 0, stored[2])};
      }
      const Path path = files_.at(record[0]).parent_path() / stored.get<std::string>();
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

  Names columns() const {
    Names all = image_;
    for (const Names& more : {control_, caption_}) all.insert(all.end(), more.begin(), more.end());
    return all;
  }

  std::string name_of(size_t file, int64_t number) const {
    return file < lists_.size() ? rt::text(files_.at(file).string(), ":", number)
                                : tables::row_name(files_.at(file), number);
  }

  std::vector<Path> image_files_of(int64_t index) const {
    const json record = json::from_msgpack(store_.record(index));
    if (record.size() == 3) return {};
    std::vector<Path> images;
    for (size_t i = 2; i < (control_.empty() ? 3 : 4); ++i) {
      if (record[i].is_string())
        images.push_back(files_.at(record[0]).parent_path() / record[i].get<std::string>());
    }
    return images;
  }

  // Merged tables leave one field null or empty beside the one that is filled.
  static std::string text_of(const tables::Json& record, const Names& names, const char* key) {
    auto chosen = record.end();
    for (const std::string& name : names) {
      const auto field = record.find(name);
      if (field == record.end()) continue;
      if (chosen == record.end() || chosen->is_null() ||
          (*chosen == tables::Json("") && field->is_string()))
        chosen = field;
    }
    if (names.empty()) return "";
    if (chosen == record.end())
      rt::refuse("it has none of ", json(names), "; name its field in data.", key);
    if (chosen->is_string()) return *chosen;
    rt::refuse("\"", chosen.key(), "\" is of the type ", chosen->type_name(),
               ", expected a string");
  }

  // Returns the stored form of the image that the row has under `name`, and hashes it.
  json index_image(const tables::Row& row, const std::string& name,
                   const rt::records::Store::Add& add, rt::files::Hash& contents) const {
    if (const tables::Embedded* file = row.find(name)) {
      if (std::ssize(file->bytes) > rt::images::kMaxFileBytes)
        rt::refuse(name, " has over ", rt::images::kMaxFileBytes, " bytes");
      contents.add_ends_of(file->bytes);
      return {name, file->number, file->bytes.size()};
    }
    const Path listed = name, path = files_[row.file].parent_path() / listed;
    const auto state = rt::records::FileState::size_of(path);
    add.depend_on(path, state);
    if (!state.is_file())
      rt::refuse("the image ", path.string().substr(0, 1000), " does not exist");
    // An absolute path is not hashed, since it changes when the dataset is moved.
    contents.add((listed.is_absolute() ? listed.filename() : listed).native()).add(state.size);
    return name;
  }

  void index_row(const tables::Row& row, const rt::records::Store::Add& add,
                 rt::records::SkipBudget& skips) const {
    rt::files::Hash contents;
    const auto image = [&](const Names& names, const char* key) {
      return names.empty() ? json("")
                           : index_image(row, text_of(row.record, names, key), add, contents);
    };
    json stored;
    try {
      if (!row.damage.empty()) rt::refuse(row.damage);
      stored = {row.file, row.number, image(image_, "image_column"),
                image(control_, "control_column"), text_of(row.record, caption_, "caption_column")};
      row.check_text(stored[4].get<std::string>());
    } catch (const rt::Error& error) {
      if (error.code() != RT_BAD_INPUT) throw;
      skips.count_damaged(rt::text(name_of(row.file, row.number), ": ", error.what()));
      add(rt::records::to_msgpack({row.file, row.number, error.what()}), "damaged");
      return;
    }
    skips.count_valid();
    add(rt::records::to_msgpack(stored),
        std::to_string(contents.add(stored[4].get<std::string>()).value()));
  }

  void index(const rt::records::Store::Add& add, rt::records::SkipBudget skips) const {
    for (size_t list = 0; list < lists_.size(); ++list) {
      rt::records::for_each_ordered_json(lists_[list],
                                         [&](const tables::Json& record, int64_t line) {
                                           index_row({list, line, record}, add, skips);
                                         });
      skips.end_file();
    }
    tables::for_each_row(parquet_files_, columns(), [&](tables::Row row) {
      if (row.number == 0) skips.end_file();
      row.file += lists_.size();
      index_row(row, add, skips);
    });
    skips.end_file();
  }

  std::vector<Path> lists_, parquet_files_, files_;
  Names image_, control_, caption_;  // empty if not needed
  rt::records::Store store_;
  // This comes second, so that bad records are refused before any image is copied.
  tables::EmbeddedFiles embedded_;
};

}  // namespace

std::unique_ptr<Pairs> open_records(const rt::Options& options, std::vector<Path> lists,
                                    std::vector<Path> parquet_files, RequiredParts needs) {
  return std::make_unique<RecordPairs>(options, std::move(lists), std::move(parquet_files), needs);
}

}  // namespace image_pairs
