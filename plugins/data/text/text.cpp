#include <cstring>

#include <runtime/dataset.hpp>
#include <runtime/kit/records.hpp>
#include <runtime/kit/records/parallel.hpp>
#include <runtime/kit/records/skip_budget.hpp>
#include <runtime/kit/records/streaming.hpp>

#include "encoder.h"

namespace text {
namespace {

using nlohmann::json;

// Streaming shuffles this much text together, which is about 4 million tokens.
constexpr int64_t kWindowBytes = 16 << 20, kIndexedBytesAtOnce = 2 << 20;
// A record of the index is one of these bytes, and then the ids or the error message.
constexpr char kValid = 'v', kDamaged = 'd';

void fill(const rt::Sample& sample, const Piece& piece) {
  if (!piece.damage.empty()) throw rt::Error(RT_DAMAGED_SAMPLE, piece.damage);
  const std::vector<int64_t> ids(piece.ids.begin(), piece.ids.end());
  sample.set("input_ids", ids);
  sample.set("labels", ids);
}

class TextChunk : public rt::Chunk {
 public:
  explicit TextChunk(std::vector<Piece> pieces) : pieces_(std::move(pieces)) {}

  int64_t size() const override { return std::ssize(pieces_); }
  int64_t length(int64_t index) const override { return std::ssize(pieces_[index].ids); }
  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const override {
    fill(sample, pieces_[index]);
  }

 private:
  std::vector<Piece> pieces_;
};

class TextShards : public rt::records::FileShards {
 public:
  TextShards(const rt::Options& options, const Sources& sources, const Encoder& encoder,
             std::vector<tables::Part> parts)
      : FileShards(options, sources.files, std::ssize(parts), rt::files::Hash(encoder.hash())),
        sources_(sources),
        encoder_(encoder),
        parts_(std::move(parts)) {}

  std::unique_ptr<rt::ShardReader> open(int64_t shard, int64_t start) const override {
    check_unchanged(parts_.at(shard).file);
    return rt::reader_of([this,
                          documents = sources_.open(parts_[shard], start, /*is_seekable=*/true)] {
      const Batch batch = documents->next(per_chunk(kWindowBytes));
      return rt::ShardReader::Next{std::make_unique<TextChunk>(encoder_.encode(batch)), batch.next};
    });
  }

 private:
  const Sources& sources_;
  const Encoder& encoder_;
  std::vector<tables::Part> parts_;
};

// One thread reads the files in order, and all cores tokenize.
void build_index(const Sources& sources, const Encoder& encoder, rt::records::SkipBudget skips,
                 const rt::records::Store::Add& add) {
  struct Encoded {
    size_t file;
    std::optional<int64_t> next;
    double fraction_read;
    std::vector<Piece> pieces;
  };
  rt::records::InOrder<Encoded> tasks([&](const Encoded& done) {
    for (const auto& [ids, damage] : done.pieces) {
      damage.empty() ? skips.count_valid() : skips.count_damaged(damage);
      const std::string bytes(reinterpret_cast<const char*>(ids.data()),
                              ids.size() * sizeof(ids[0]));
      add(damage.empty() ? kValid + bytes : kDamaged + damage, bytes);
    }
    if (!done.next) skips.end_file();
    add.progress(done.file, done.fraction_read);
    add.mark([&] {
      return json::array({done.file + (done.next ? 0 : 1), done.next.value_or(0), skips});
    });
  });
  size_t file = 0;
  int64_t start = 0;
  if (const json state = add.resumed(); !state.is_null()) {
    file = state[0];
    start = state[1];
    state[2].get_to(skips);
  }
  for (; file < sources.formats.size(); ++file, start = 0) {
    const auto reader = sources.open({file}, start, /*is_seekable=*/false);
    for (bool has_more = true; has_more;) {
      Batch batch = reader->next(kIndexedBytesAtOnce);
      has_more = batch.next.has_value();
      tasks.add([&encoder, file, batch = std::move(batch)] {
        return Encoded{file, batch.next, batch.fraction_read, encoder.encode(batch)};
      });
    }
  }
  tasks.finish();
}

class Text {
 public:
  static constexpr const char* name = "text";
  static constexpr const char* summary =
      "Documents for pre-training, from plain text, JSON lines, Parquet or Megatron's files";

  static std::vector<rt::Option> options() {
    using rt::Option;
    return {
        rt::files::path_option(),
        Option::string(
            "split", "The split that the files' names give, such as train or test. Default: train"),
        Option::string("column",
                       "For JSON lines and Parquet: the field with the text, case-insensitive")
            .defaults_to("'text'"),
        Option::string(
            "separator",
            "For plain text: what stands between documents. Default: a file is one document"),
        Option::integer("max_length",
                        "The maximum tokens per sample. A longer document is split. Default: 2048, "
                        "or the model's context length if that is less")
            .at_least(2)
            .at_most(1 << 24),
        Option::string(
            "end_token",
            "The special token that ends a document. Default: the tokenizer's eos_token, "
            "or else <|endoftext|>"),
        rt::records::streaming_option(),
        rt::records::shuffle_shards_option(),
        rt::records::cache_option(),
    };
  }

  Text(const rt::Options& options, const rt::Blueprint& model, rt::Streaming streaming = {})
      : sources_(options), encoder_(options, model, sources_) {
    const auto count_shards = [&] { return std::ssize(sources_.parts()); };
    if (rt::records::should_stream(options, streaming,
                                   {sources_.files, "", /*knows_sizes=*/false, count_shards})) {
      shards_.emplace(options, sources_, encoder_, sources_.parts());
      return;
    }
    store_.emplace(options, "text",
                   rt::text(encoder_.hash(), " ", options.get<int64_t>("max_skipped")),
                   sources_.files,
                   std::bind_front(build_index, std::cref(sources_), std::cref(encoder_),
                                   rt::records::SkipBudget(options)));
    if (size() == 0) options.refuse("path", "it has no text, or only white space");
  }

  static void stand_in(const rt::Options& options, const rt::Blueprint& model,
                       const rt::Sample& sample) {
    fill(sample, {std::vector<int32_t>(max_length_of(options, model))});
  }

  const rt::Shards* shards() const { return shards_ ? &*shards_ : nullptr; }
  int64_t size() const { return store_->size(); }
  uint64_t contents_hash() const { return store_->contents_hash(); }
  const std::vector<rt::files::Path>& sample_files() const { return sources_.files; }

  int64_t length(int64_t index) const {
    return store_->part(index, 0, 1)[0] == kValid ? store_->length(index) / int64_t{sizeof(int32_t)}
                                                  : 0;
  }

  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const {
    const std::string record = store_->record(index);
    if (record[0] == kDamaged) return fill(sample, {{}, record.substr(1)});
    std::vector<int32_t> ids(record.size() / sizeof(int32_t));
    std::memcpy(ids.data(), &record[1], record.size() - 1);
    fill(sample, {std::move(ids)});
  }

 private:
  Sources sources_;
  Encoder encoder_;
  std::optional<TextShards> shards_;
  std::optional<rt::records::Store> store_;
};

}  // namespace
}  // namespace text

RT_DATASET_PLUGIN(text::Text)
