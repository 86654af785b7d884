#include <nlohmann/json.hpp>

#include <runtime/kit/files/hash.hpp>
#include <runtime/kit/images.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/parallel.hpp>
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

using Names = std::vector<std::string>;

// Merged tables leave one field null or empty beside the one that is filled.
std::string text_of(const tables::Json& record, const Names& names, const char* key) {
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
  rt::refuse("\"", chosen.key(), "\" is of the type ", chosen->type_name(), ", expected a string");
}

// Says which fields of a record to read.
struct Fields {
  explicit Fields(const Request& request)
      : image(request.options.get<Names>("image_column")),
        control(request.needs.control ? request.options.get<Names>("control_column") : Names()),
        caption(request.needs.caption ? request.options.get<Names>("caption_column") : Names()) {}

  Names all() const {
    Names names = image;
    for (const Names& more : {control, caption})
      names.insert(names.end(), more.begin(), more.end());
    return names;
  }

  std::string caption_in(const tables::Row& row) const {
    std::string text = text_of(row.record, caption, "caption_column");
    row.check_text(text);
    return text;
  }

  Names image, control, caption;  // empty if not needed
};

// Returns the embedded file of that name, or null if the name is a path.
const tables::Embedded* embedded_image(const tables::Row& row, const std::string& name) {
  const tables::Embedded* file = row.find(name);
  if (file != nullptr && std::ssize(file->bytes) > rt::images::kMaxFileBytes)
    rt::refuse(name, " has over ", rt::images::kMaxFileBytes, " bytes");
  return file;
}

Path beside(const Path& list, const std::string& name) {
  return rt::files::resolve(list.parent_path(), name);
}

class StreamedRows : public rt::records::FileShards {
 public:
  StreamedRows(const Request& request, const std::vector<Path>& paths,
               std::vector<tables::Part> parts)
      : FileShards(request.options, paths, std::ssize(parts), rt::files::Hash()),
        fields_(request),
        parts_(std::move(parts)),
        decode_(request.decode) {}

  int64_t size(int64_t shard) const override {
    return row_counts_.of(files[parts_.at(shard).file], parts_[shard]);
  }

  std::unique_ptr<rt::ShardReader> open(int64_t shard, int64_t start) const override {
    const tables::Part& part = parts_.at(shard);
    check_unchanged(part.file);
    const auto reader =
        std::make_shared<tables::RowReader>(files[part.file], fields_.all(), part, start);
    return rt::reader_of([=, this] {
      auto [rows, next] = reader->next(per_chunk(kWindowBytes), per_chunk(kWindowSamples));
      return rt::ShardReader::Next{
          decode_(std::make_unique<ListedPairs<tables::Row>>(
              std::move(rows), std::bind_front(&StreamedRows::read, this))),
          next};
    });
  }

 private:
  Pair read(const tables::Row& row) const {
    const std::string name = tables::row_name(files[row.file], row.number);
    const auto image = [&](const Names& names, const char* key) -> Blob {
      if (names.empty()) return {};
      const std::string listed = text_of(row.record, names, key);
      if (const tables::Embedded* file = embedded_image(row, listed))
        return {rt::text(name, ": ", listed), file->bytes};
      const Path path = beside(files[row.file], listed);
      return {rt::text(name, ": ", path.string()),
              rt::files::read(path, rt::images::kMaxFileBytes)};
    };
    try {
      if (!row.damage.empty()) rt::refuse(row.damage);
      return {name,
              image(fields_.image, "image_column"),
              image(fields_.control, "control_column"),
              {name + ": its caption", fields_.caption_in(row)}};
    } catch (const rt::Error& error) {
      throw rt::Error(error.code(), rt::text(name, ": ", error.what()));
    }
  }

  Fields fields_;
  std::vector<tables::Part> parts_;
  tables::RowCounts row_counts_;
  Decode decode_;
};

// Each stored record is [file number, line or row, image, control, caption], or [file number, line
// or row, error]. An image is its path, or [name, number, size] if it is embedded.
class RecordPairs : public IndexedPairs {
 public:
  RecordPairs(const Request& request, std::vector<Path> lists, std::vector<Path> parquet_files)
      : lists_(std::move(lists)),
        parquet_files_(std::move(parquet_files)),
        files_(joined(lists_, parquet_files_)),
        fields_(request),
        store_(request.options, "pairs",
               json{kIndexFormat, fields_.image, fields_.control, fields_.caption,
                    request.options.get<int64_t>("max_skipped")}
                   .dump(),
               files_,
               [&](const rt::records::Store::Add& add) {
                 index(add, rt::records::SkipBudget(request.options));
               }),
        embedded_(request.options, parquet_files_, fields_.all()) {}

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
      const Path path = beside(files_.at(record[0]), stored);
      try {
        return Blob{rt::text(name, ": ", path.string()),
                    rt::files::read(path, rt::images::kMaxFileBytes)};
      } catch (const rt::Error& error) {
        throw rt::Error(error.code(), rt::text(name, ": ", error.what()));
      }
    };
    return {name,
            image(record[2]),
            fields_.control.empty() ? Blob() : image(record[3]),
            {name + ": its caption", record[4]}};
  }

 private:
  struct IndexedRow {
    size_t file;
    std::string record{}, contents{}, damage{};
    std::vector<std::pair<Path, rt::records::FileState>> dependencies{};
  };

  std::string name_of(size_t file, int64_t number) const {
    return file < lists_.size() ? rt::text(files_.at(file).string(), ":", number)
                                : tables::row_name(files_.at(file), number);
  }

  std::vector<Path> image_files_of(int64_t index) const {
    const json record = json::from_msgpack(store_.record(index));
    if (record.size() == 3) return {};
    std::vector<Path> images;
    for (size_t i = 2; i < (fields_.control.empty() ? 3 : 4); ++i) {
      if (record[i].is_string()) images.push_back(beside(files_.at(record[0]), record[i]));
    }
    return images;
  }

  // Returns the stored form of the image that the row has under `name`, and hashes it.
  json index_image(const tables::Row& row, const std::string& name, IndexedRow& indexed,
                   rt::files::Hash& contents) const {
    if (const tables::Embedded* file = embedded_image(row, name)) {
      contents.add_ends_of(file->bytes);
      return {name, file->number, file->bytes.size()};
    }
    const Path listed = name, path = beside(files_[row.file], name);
    const auto state = rt::records::FileState::size_of(path);
    indexed.dependencies.emplace_back(path, state);
    if (!state.is_file())
      rt::refuse("the image ", path.string().substr(0, 1000), " does not exist");
    // An absolute path is not hashed, since it changes when the dataset is moved.
    const bool is_absolute = listed.is_absolute() || rt::files::is_url(listed);
    contents.add((is_absolute ? listed.filename() : listed).native()).add(state.size);
    return name;
  }

  IndexedRow index_row(const tables::Row& row) const {
    IndexedRow indexed{row.file};
    rt::files::Hash contents;
    const auto image = [&](const Names& names, const char* key) {
      return names.empty() ? json("")
                           : index_image(row, text_of(row.record, names, key), indexed, contents);
    };
    try {
      if (!row.damage.empty()) rt::refuse(row.damage);
      const json stored{row.file, row.number, image(fields_.image, "image_column"),
                        image(fields_.control, "control_column"), fields_.caption_in(row)};
      indexed.record = rt::records::to_msgpack(stored);
      indexed.contents = std::to_string(contents.add(stored[4].get<std::string>()).value());
    } catch (const rt::Error& error) {
      if (error.code() != RT_BAD_INPUT) throw;
      indexed.damage = rt::text(name_of(row.file, row.number), ": ", error.what());
      indexed.record = rt::records::to_msgpack({row.file, row.number, error.what()});
      indexed.contents = "damaged";
    }
    return indexed;
  }

  void for_each_row(const std::function<void(tables::Row)>& visit) const {
    for (size_t list = 0; list < lists_.size(); ++list) {
      double fraction = 0;
      const auto visit_record = [&](const tables::Json& record, int64_t line) {
        visit({.file = list, .number = line, .record = record, .fraction = fraction});
      };
      rt::records::for_each_ordered_json(lists_[list], visit_record, &fraction);
    }
    tables::for_each_row(parquet_files_, fields_.all(), [&](tables::Row row) {
      row.file += lists_.size();
      visit(std::move(row));
    });
  }

  // Most of the time goes into asking the storage for each image's size.
  void index(const rt::records::Store::Add& add, rt::records::SkipBudget skips) const {
    constexpr int kTasksAtOnce = 8;
    constexpr int64_t kEmbeddedBytesInTask = 2 << 20;
    int64_t stored = 0;
    size_t file = 0;
    if (const json state = add.resumed(); !state.is_null()) {
      stored = state[0];
      file = state[1];
      state[2].get_to(skips);
    }
    const auto store = [&](const std::vector<IndexedRow>& rows) {
      for (const IndexedRow& row : rows) {
        if (std::exchange(file, row.file) != row.file) skips.end_file();
        row.damage.empty() ? skips.count_valid() : skips.count_damaged(row.damage);
        for (const auto& [path, state] : row.dependencies) add.depend_on(path, state);
        add(row.record, row.contents);
      }
      stored += std::ssize(rows);
      add.mark([&] { return json::array({stored, file, skips}); });
    };
    rt::records::InBatches<tables::Row, IndexedRow> tasks(
        std::bind_front(&RecordPairs::index_row, this), store, kEmbeddedBytesInTask, kTasksAtOnce);
    int64_t already_stored = stored;
    for_each_row([&](tables::Row row) {
      add.progress(row.file, row.fraction);
      if (already_stored-- > 0) return;
      int64_t bytes = 0;
      for (const tables::Embedded& image : row.embedded) bytes += std::ssize(image.bytes);
      tasks.add(std::move(row), bytes);
    });
    tasks.finish();
    skips.end_file();
  }

  std::vector<Path> lists_, parquet_files_, files_;
  Fields fields_;
  rt::records::Store store_;
  // This comes second, so that bad records are refused before any image is copied.
  tables::EmbeddedFiles embedded_;
};

}  // namespace

OpenedPairs open_records(const Request& request, std::vector<Path> lists,
                         std::vector<Path> parquet_files) {
  const rt::records::Candidate data{
      parquet_files,
      lists.empty() ? "" : "only tar and Parquet stream, and " + lists[0].string() + " is neither",
      /*knows_sizes=*/true, [&] { return std::ssize(tables::parts_of(parquet_files)); }};
  if (should_stream(request.options, request.streaming, data))
    return {.streamed = std::make_unique<StreamedRows>(request, parquet_files,
                                                       tables::parts_of(parquet_files))};
  return {.indexed =
              std::make_unique<RecordPairs>(request, std::move(lists), std::move(parquet_files))};
}

}  // namespace image_pairs
