#include "streaming.h"

#include <runtime/kit/records/json.hpp>
#include <runtime/kit/shards/streaming.hpp>

namespace conversations {
namespace {

// A window ends at the first of these limits. Images in Parquet stay in memory with it.
constexpr int64_t kWindowBytes = 128 << 20, kWindowSamples = 4096;

class ConversationChunk : public rt::Chunk {
 public:
  explicit ConversationChunk(const Fill& fill) : fill_(fill) {}

  void add(Inspected inspected) {
    lengths_.push_back(std::ssize(inspected.sequence.ids));
    conversations_.push_back(std::move(inspected.indexed));
  }

  int64_t size() const override { return std::ssize(lengths_); }
  int64_t length(int64_t index) const override { return lengths_[index]; }
  void read(int64_t index, const rt::RandomKey& /*key*/, const rt::Sample& sample) const override {
    fill_(index, size(), [&](int64_t other) { return conversations_[other]; }, sample);
  }

 private:
  const Fill& fill_;
  std::vector<int64_t> lengths_;
  std::vector<Indexed> conversations_;
};

// The tar shards come first, and the parts of the Parquet files follow.
class ConversationShards : public rt::records::FileShards {
 public:
  ConversationShards(const Sources& sources, std::vector<tables::Part> parts,
                     rt::files::Hash settings, const rt::chat::Processor& processor,
                     std::function<void(const Inspected&)> check, Fill fill)
      : FileShards(sources.options, sources.files(), std::ssize(sources.shards) + std::ssize(parts),
                   settings),
        sources_(sources),
        parts_(std::move(parts)),
        inspector_(sources.options, processor),
        check_(std::move(check)),
        fill_(std::move(fill)) {}

  std::unique_ptr<rt::ShardReader> open(int64_t shard, int64_t start) const override {
    const int64_t tars = std::ssize(sources_.shards);
    const int64_t bytes = per_chunk(kWindowBytes), samples = per_chunk(kWindowSamples);
    if (shard < tars) {
      check_unchanged(shard);
      const auto reader = std::make_shared<rt::shards::EntryReader>(
          sources_.shards[shard], std::vector<rt::shards::Parts>{{"json"}}, start);
      return rt::reader_of([=, this] {
        auto [entries, next] = reader->next(bytes, samples);
        return chunk_of(entries, next,
                        [&](const auto& entry) { return sources_.of_entry(shard, entry); });
      });
    }
    const tables::Part& part = parts_.at(shard - tars);
    check_unchanged(tars + part.file);
    const auto reader = std::make_shared<tables::RowReader>(sources_.parquet_files[part.file],
                                                            std::nullopt, part, start);
    return rt::reader_of([=, this] {
      auto [rows, next] = reader->next(bytes, samples);
      return chunk_of(rows, next,
                      [&](tables::Row& row) { return sources_.of_row(std::move(row)); });
    });
  }

 private:
  rt::ShardReader::Next chunk_of(auto& items, std::optional<int64_t> next,
                                 const auto& pending_of) const {
    auto chunk = std::make_unique<ConversationChunk>(fill_);
    for (auto& item : items) {
      Inspected inspected = inspector_.inspect(pending_of(item));
      check_(inspected);
      if (!inspected.is_excluded) chunk->add(std::move(inspected));
    }
    return {std::move(chunk), next};
  }

  Sources sources_;
  std::vector<tables::Part> parts_;
  Inspector inspector_;
  std::function<void(const Inspected&)> check_;
  Fill fill_;
};

}  // namespace

std::unique_ptr<rt::Shards> open_stream(const Sources& sources, const rt::Blueprint& model,
                                        const rt::chat::Processor& processor, rt::Streaming request,
                                        std::function<void(const Inspected&)> check, Fill fill) {
  const std::vector<rt::files::Path> files = sources.files();
  const rt::records::Candidate data{
      files,
      sources.lists.empty()
          ? ""
          : "only tar and Parquet stream, and " + files[0].string() + " is neither",
      /*knows_sizes=*/false,  // Records may be marked as not to be trained on.
      [&] {
        return std::ssize(sources.shards) + std::ssize(tables::parts_of(sources.parquet_files));
      }};
  if (!should_stream(sources.options, request, data)) return nullptr;
  rt::files::Hash settings(hash_of_format(model, processor.settings));
  for (const rt::shards::Shard& shard : sources.shards)
    settings.add(rt::records::to_msgpack(shard.excluded_keys));
  return std::make_unique<ConversationShards>(sources, tables::parts_of(sources.parquet_files),
                                              settings, processor, std::move(check),
                                              std::move(fill));
}

}  // namespace conversations
