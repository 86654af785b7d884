#include <algorithm>
#include <cctype>
#include <istream>
#include <vector>

#include <runtime/kit/files/file_types.hpp>
#include <runtime/kit/files/json_depth.hpp>
#include <runtime/kit/records/json.hpp>
#include <runtime/kit/records/skip_budget.hpp>

namespace rt::records {
namespace {

using nlohmann::json;

class FileBuffer : public std::streambuf {
 public:
  explicit FileBuffer(const files::InputFile& file) : file_(file) {}

  double fraction_read() const {
    return static_cast<double>(offset_ - (egptr() - gptr())) / static_cast<double>(file_.size());
  }

 protected:
  int_type underflow() override {
    const int64_t count = file_.read_into(buffer_.data(), offset_, std::ssize(buffer_));
    offset_ += count;
    setg(buffer_.data(), buffer_.data(), buffer_.data() + count);
    return count > 0 ? traits_type::to_int_type(buffer_[0]) : EOF;
  }

 private:
  const files::InputFile& file_;
  std::vector<char> buffer_ = std::vector<char>(1 << 18);
  int64_t offset_ = 0;
};

// Feeds the JSON parser while counting lines and enforcing limits, which the parser cannot do.
class CountingBuffer : public std::streambuf {
 public:
  explicit CountingBuffer(std::streambuf& file) : file_(file) {}

  int64_t line = 1, record_bytes = 0;
  files::JsonDepth nesting;

 protected:
  int_type underflow() override { return file_.sgetc(); }
  int_type uflow() override {
    if (++record_bytes > kMaxRecordBytes)
      rt::refuse("a record has over ", kMaxRecordBytes, " bytes");
    const int_type byte = file_.sbumpc();
    if (!nesting.accepts(static_cast<char>(byte))) nesting.refuse("it");
    line += byte == '\n' ? 1 : 0;
    return byte;
  }

 private:
  std::streambuf& file_;
};

// Describes what was found where a record should start.
std::string describe_next(std::streambuf& bytes) {
  if (bytes.sgetc() == EOF) return "the file's end";
  if (std::isprint(bytes.sgetc()) == 0) return rt::text("the byte 0x", std::hex, bytes.sgetc());
  std::string text;
  while (text.size() < 40 && std::isprint(bytes.sgetc()) != 0)
    text += static_cast<char>(bytes.sbumpc());
  return "`" + text + "`";
}

template <typename Json>
void visit_records(const files::Path& path, const std::function<void(const Json&, int64_t)>& visit,
                   double* fraction_read) {
  const files::InputFile file(path);
  if (const auto format = files::describe_non_text(file))
    rt::refuse(path.string(), ": expected JSON or JSON lines, but it is ", *format);
  FileBuffer buffer(file);
  CountingBuffer bytes(buffer);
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
      bytes.nesting =
          files::JsonDepth(std::is_same_v<Json, json> ? INT64_MAX : files::kMaxOrderedKeys);
      if (bytes.sgetc() != '{') {
        rt::refuse("got ", describe_next(buffer),
                   ", expected a JSON object: one per line, or all in one array");
      }
      Json record;
      stream >> record;
      if (fraction_read != nullptr) *fraction_read = buffer.fraction_read();
      visit(record, line);
      if (is_array && skip(kSpace) == ',') bytes.sbumpc();
    }
    line = bytes.line;
    if (is_array && (bytes.sbumpc(), skip(kSpace)) != EOF)
      rt::refuse("more follows the array's end");
  } catch (const json::exception& error) {
    // The parser's position is relative to the record, so it is left out of the message.
    const std::string_view reason = error.what();
    const size_t place_end = reason.find(": ");
    rt::refuse(path.string(), ":", line, ": this record is not valid JSON in UTF-8: ",
               place_end != std::string_view::npos ? reason.substr(place_end + 2, 300) : reason);
  } catch (const OverBudget&) {
    throw;
  } catch (const rt::Error& error) {
    throw rt::Error(error.code(), rt::text(path.string(), ":", line, ": ", error.what()));
  }
  if (count == 0) rt::refuse(path.string(), ": it is empty, with no record in it");
}

}  // namespace

void for_each_json(const files::Path& path, const VisitJson& visit) {
  visit_records(path, visit, nullptr);
}

void for_each_ordered_json(const files::Path& path,
                           const std::function<void(const nlohmann::ordered_json&, int64_t)>& visit,
                           double* fraction_read) {
  visit_records(path, visit, fraction_read);
}

bool is_list_with(const files::Path& path, const std::vector<std::string>& fields) {
  if (fields.empty() || !files::has_suffix(path, {".json"})) return false;
  bool has_field = false;
  try {
    for_each_json(path, [&](const json& record, int64_t /*line*/) {
      // A vocabulary file has a numeric field for every word, so numbers do not count.
      has_field = std::ranges::any_of(fields, [&](const std::string& field) {
        return record.contains(field) && !record.at(field).is_number();
      });
      rt::refuse("one record is enough");
    });
  } catch (const rt::Error& error) {
    if (error.code() != RT_BAD_INPUT) throw;
  }
  return has_field;
}

bool may_hold_records(const files::Path& path, const std::vector<std::string>& fields) {
  return files::has_suffix(path, {".parquet", ".arrow", ".json.gz", ".jsonl.gz", ".jsonl.zst"}) ||
         is_list_with(path, fields);
}

}  // namespace rt::records
