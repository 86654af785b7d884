// Reads Megatron's IndexedDataset. The .bin file holds sequences of token ids. The .idx file has a
// header, each sequence's length and byte offset, and each document's first sequence, followed by
// the number of sequences.
#include <cstring>

#include "documents.h"

namespace text {
namespace {

constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
constexpr int64_t kVersionAt = 9, kTypeAt = 17, kSequencesAt = 18, kBoundsAt = 26,
                  kHeaderBytes = 34;
constexpr int64_t kMaxDocumentTokens = 1 << 26;
constexpr int64_t kBytesPerToken = 4;  // of text, which sizes a batch

template <typename Stored>
void append_ids(std::string_view bytes, std::vector<int64_t>& ids) {
  for (size_t at = 0; at < bytes.size(); at += sizeof(Stored)) {
    Stored id{};
    std::memcpy(&id, &bytes[at], sizeof(id));
    ids.push_back(id);
  }
}

struct TokenType {
  int64_t bytes;
  void (*append)(std::string_view, std::vector<int64_t>&);
};

// Codes 6 and 7 are floats.
const std::map<int, TokenType> kTokenTypes{
    {1, {1, append_ids<uint8_t>}}, {2, {1, append_ids<int8_t>}},  {3, {2, append_ids<int16_t>}},
    {4, {4, append_ids<int32_t>}}, {5, {8, append_ids<int64_t>}}, {8, {2, append_ids<uint16_t>}}};

// Keeps the last piece that it read, since documents are short and follow each other.
class BufferedFile {
 public:
  explicit BufferedFile(const rt::files::InputFile& file) : file_(file) {}

  std::string_view read(int64_t offset, int64_t count) {
    constexpr int64_t kPieceBytes = 1 << 14;
    if (offset < first_ || offset + count > first_ + std::ssize(piece_))
      piece_ = file_.read(first_ = offset, std::max(count, kPieceBytes));
    if (offset + count > first_ + std::ssize(piece_))
      rt::fail(file_.path().string(), " was cut short while it was in use");
    return std::string_view(piece_).substr(offset - first_, count);
  }

  template <typename Number>
  Number number_at(int64_t offset) {
    Number number{};
    read(offset, sizeof(number)).copy(reinterpret_cast<char*>(&number), sizeof(number));
    return number;
  }

 private:
  const rt::files::InputFile& file_;
  int64_t first_ = 0;
  std::string piece_;
};

class Megatron : public DocumentReader {
 public:
  explicit Megatron(const Reading& reading)
      : index_(index_beside(reading.path)), bin_(reading.path) {
    if (index_.size() < kHeaderBytes || lengths_.read(0, kMagic.size()) != kMagic)
      refuse_index(
          "it does not start with MMIDIDX, as the index of Megatron's preprocess_data.py does");
    if (const auto version = lengths_.number_at<uint64_t>(kVersionAt); version != 1)
      refuse_index("got version ", version, ", expected 1");
    const int code = lengths_.number_at<uint8_t>(kTypeAt);
    if (!kTokenTypes.contains(code))
      refuse_index("got the dtype code ", code, ", expected integers");
    type_ = kTokenTypes.at(code);
    const auto sequences = lengths_.number_at<uint64_t>(kSequencesAt);
    const auto bounds = lengths_.number_at<uint64_t>(kBoundsAt);
    const __uint128_t size = kHeaderBytes + __uint128_t{12} * sequences + __uint128_t{8} * bounds;
    if (size + sequences == static_cast<uint64_t>(index_.size()) && sequences > 0)
      refuse_index("it is of multimodal data, expected text");
    if (size != static_cast<uint64_t>(index_.size()) || bounds == 0)
      refuse_index("its size does not fit its header; copy it again");
    sequences_ = static_cast<int64_t>(sequences);
    documents_ = static_cast<int64_t>(bounds) - 1;
    if (first_sequence_of(0) != 0 || first_sequence_of(documents_) != sequences_)
      refuse_index("its documents do not cover its sequences; write it again");
    const auto [offset, length] =
        sequences_ > 0 ? extent_of(sequences_ - 1) : std::pair<int64_t, int64_t>();
    if (offset + length * type_.bytes != bin_.size()) refuse_bin();
    const auto [first, end] = reading.part.range(documents_);
    document_ = reading.start > 0 ? reading.start : first;
    end_ = end;
  }

  Batch next(int64_t bytes) override {
    Batch batch{Format::kMegatron, bin_.path(), "document (from 0)"};
    for (; document_ < end_ && bytes > 0; ++document_) {
      std::vector<int64_t>& ids = batch.documents.emplace_back(document_).ids;
      const int64_t first = first_sequence_of(document_), end = first_sequence_of(document_ + 1);
      if (first < 0 || first > end || end > sequences_)
        refuse_index("its document ", document_, " is damaged; copy it again");
      for (int64_t sequence = first; sequence < end; ++sequence) {
        const auto [offset, length] = extent_of(sequence);
        if (std::ssize(ids) + length > kMaxDocumentTokens)
          refuse_index("its document ", document_, " has over ", kMaxDocumentTokens, " tokens");
        type_.append(tokens_.read(offset, length * type_.bytes), ids);
      }
      bytes -= (std::ssize(ids) + 4) * kBytesPerToken;
    }
    if (document_ < end_) batch.next = document_;
    batch.fraction_read = static_cast<double>(document_) / static_cast<double>(documents_ + 1);
    return batch;
  }

 private:
  [[noreturn]] void refuse_index(const auto&... reason) const {
    rt::refuse(index_.path().string(), ": ", reason...);
  }
  [[noreturn]] void refuse_bin() const {
    rt::refuse(bin_.path().string(), ": its ", bin_.size(), " bytes do not fit ",
               index_.path().filename().string(), "; copy both again");
  }

  int64_t first_sequence_of(int64_t document) {
    return bounds_.number_at<int64_t>(kHeaderBytes + 12 * sequences_ + 8 * document);
  }

  // Returns the sequence's byte offset, and its length in tokens.
  std::pair<int64_t, int64_t> extent_of(int64_t sequence) {
    const int64_t length = lengths_.number_at<int32_t>(kHeaderBytes + 4 * sequence);
    const auto offset = offsets_.number_at<int64_t>(kHeaderBytes + 4 * sequences_ + 8 * sequence);
    if (length < 0 || offset < 0 || offset > bin_.size() - length * type_.bytes) refuse_bin();
    return {offset, length};
  }

  rt::files::InputFile index_, bin_;
  BufferedFile lengths_{index_}, offsets_{index_}, bounds_{index_}, tokens_{bin_};
  TokenType type_{};
  int64_t sequences_ = 0, documents_ = 0, document_ = 0, end_ = 0;
};

}  // namespace

std::unique_ptr<DocumentReader> read_megatron(const Reading& reading) {
  if (!rt::files::is_file(index_beside(reading.path))) {
    rt::refuse(reading.path.string(), ": expected Megatron's ",
               index_beside(reading.path).filename().string(), " beside it; copy that too");
  }
  return std::make_unique<Megatron>(reading);
}

bool is_megatron_index(const rt::files::Path& path) {
  return rt::files::has_suffix(path, {".idx"}) && rt::files::is_file(path) &&
         rt::files::InputFile(path).read(0, kMagic.size()) == kMagic;
}

}  // namespace text
