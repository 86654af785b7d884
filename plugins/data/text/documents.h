// The readers of each format. They only cut a file into documents, and leave the slow work of
// parsing and tokenizing to the Encoder, which may run on another thread.
#pragma once

#include "tables/parts.h"

namespace text {

enum class Format : uint8_t { kPlain, kJsonLines, kParquet, kMegatron };

struct Document {
  int64_t place;      // for messages
  std::string bytes;  // the text, or a line of JSON
  // A long document of a plain file comes in pieces.
  bool starts = true, ends = true;
  std::vector<int64_t> ids{};  // in place of the bytes, if it is tokenized
  std::string damage{};        // the error message, if it is invalid
};

struct Batch {
  Format format;
  rt::files::Path path;
  const char* unit;  // of a document's place, such as "line"
  std::vector<Document> documents{};
  std::optional<int64_t> next{};  // the `start` with which another reader continues
  double fraction_read = 1;
};

class DocumentReader {
 public:
  virtual ~DocumentReader() = default;
  // Reads about that many bytes of text.
  virtual Batch next(int64_t bytes) = 0;
};

struct Reading {
  rt::files::Path path;
  tables::Part part;
  int64_t start = 0;
  // If true, offsets count the stored bytes, so that a reader can jump to one. Otherwise they count
  // the text without its byte-order mark and with \n for each line ending, so that those do not
  // move the cuts in a long document.
  bool is_seekable = false;
};

constexpr size_t kMaxSeparatorBytes = 128;

// Without a separator, the file is one document.
std::unique_ptr<DocumentReader> read_plain_text(const Reading& reading,
                                                const std::string& separator);
std::unique_ptr<DocumentReader> read_json_lines(const Reading& reading);
std::unique_ptr<DocumentReader> read_parquet(const Reading& reading, const std::string& column);
// The path is that of the .bin file.
std::unique_ptr<DocumentReader> read_megatron(const Reading& reading);

bool is_megatron_index(const rt::files::Path& path);
inline rt::files::Path index_beside(rt::files::Path bin) {
  return bin.replace_extension(".idx");
}

}  // namespace text
