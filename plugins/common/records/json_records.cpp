#include "records/json_records.h"

#include <cerrno>
#include <cstring>
#include <fstream>

#include "files/nesting.h"

namespace records {
namespace {

using nlohmann::json;

// A file's bytes for the JSON parser, which cannot tell on which line it is, nor stop at a limit.
class CountingBuffer : public std::streambuf {
 public:
  explicit CountingBuffer(std::streambuf& file) : file_(file) {}

  int64_t line = 1, record_bytes = 0;
  files::JsonNesting nesting;

 protected:
  int_type underflow() override { return file_.sgetc(); }
  int_type uflow() override {
    if (++record_bytes > kMaxRecordBytes)
      rt::refuse("a record has over ", kMaxRecordBytes, " bytes");
    const int_type byte = file_.sbumpc();
    if (!nesting.admits(static_cast<char>(byte))) files::JsonNesting::refuse("it");
    line += byte == '\n' ? 1 : 0;
    return byte;
  }

 private:
  std::streambuf& file_;
};

}  // namespace

void for_each_json(const files::Path& path, const VisitJson& visit) {
  std::ifstream file(path, std::ios::binary);
  if (!file) rt::refuse(path.string(), " cannot be read: ", std::strerror(errno));
  CountingBuffer bytes(*file.rdbuf());
  std::istream stream(&bytes);
  const auto skip = [&](std::string_view any) {
    while (bytes.sgetc() != EOF &&
           any.find(static_cast<char>(bytes.sgetc())) != std::string_view::npos)
      bytes.sbumpc();
    return bytes.sgetc();
  };
  constexpr std::string_view kSpace = " \t\r\n", kSpaceOrMark = " \t\r\n\xEF\xBB\xBF";

  int64_t line = 1, count = 0;
  try {
    const bool is_array = skip(kSpaceOrMark) == '[';
    if (is_array) bytes.sbumpc();
    for (; skip(kSpaceOrMark) != (is_array ? ']' : EOF); ++count) {
      line = bytes.line;
      bytes.record_bytes = 0;
      bytes.nesting = {};
      if (bytes.sgetc() != '{') {
        rt::refuse("expected a JSON object in UTF-8, but ",
                   bytes.sgetc() == EOF ? "the file ends" : "no { is here");
      }
      json record;
      stream >> record;
      visit(record, line);
      if (is_array && skip(kSpace) == ',') bytes.sbumpc();
    }
    line = bytes.line;
    if (is_array && (bytes.sbumpc(), skip(kSpace)) != EOF)
      rt::refuse("more follows the array's end");
  } catch (const json::exception& error) {
    // The parser's own place counts from the record's start.
    const std::string_view reason = error.what();
    const size_t place_end = reason.find(": ");
    rt::refuse(path.string(), ":", line, ": this record is not valid JSON in UTF-8: ",
               place_end != std::string_view::npos ? reason.substr(place_end + 2, 300) : reason);
  } catch (const std::ios::failure& error) {
    rt::refuse(path.string(), " cannot be read: ", error.code().message());
  } catch (const rt::Error& error) {
    throw rt::Error(error.code(), rt::text(path.string(), ":", line, ": ", error.what()));
  }
  if (count == 0) rt::refuse(path.string(), ": it is empty, with no record in it");
}

}  // namespace records
