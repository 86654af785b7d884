// This is the only code that links against Arrow. parquet.cpp says why.
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <exception>

#include "readers.h"

namespace proteins {
namespace {

// Feeds Arrow from a file whose reads are retried. An exception is stored until Arrow returns.
class FileSource : public arrow::io::RandomAccessFile {
 public:
  explicit FileSource(const ParquetFile& file) : file_(file) {}

  arrow::Status Close() override { return arrow::Status::OK(); }
  bool closed() const override { return false; }
  arrow::Result<int64_t> GetSize() override { return file_.size; }
  arrow::Result<int64_t> Tell() const override { return offset_; }
  arrow::Status Seek(int64_t offset) override {
    offset_ = offset;
    return offset < 0 ? arrow::Status::Invalid("an offset is negative") : arrow::Status::OK();
  }

  arrow::Result<int64_t> Read(int64_t count, void* out) override {
    try {
      count = file_.read_into(out, offset_, count);
    } catch (const rt::Error& error) {
      failure = std::current_exception();
      return arrow::Status::IOError(error.what());
    }
    offset_ += count;
    return count;
  }

  arrow::Result<std::shared_ptr<arrow::Buffer>> Read(int64_t count) override {
    std::string bytes(std::max<int64_t>(0, std::min(count, file_.size - offset_)), '\0');
    const arrow::Result<int64_t> got = Read(std::ssize(bytes), bytes.data());
    if (!got.ok()) return got.status();
    bytes.resize(*got);
    return arrow::Buffer::FromString(std::move(bytes));
  }

  std::exception_ptr failure;

 private:
  const ParquetFile& file_;
  int64_t offset_ = 0;
};

// An exact match wins over a case-insensitive one.
int find_column(const rt::files::Path& path, const parquet::SchemaDescriptor& schema,
                const std::string& wanted) {
  std::vector<int> found;
  std::string present;
  for (int i = 0; i < schema.num_columns(); ++i) {
    const std::string name = schema.Column(i)->path()->ToDotString();
    if (name == wanted) return i;
    if (rt::files::lower_case(name) == rt::files::lower_case(wanted)) found.push_back(i);
    present += (i == 0 ? "" : ", ") + name;
  }
  if (found.size() != 1) {
    rt::refuse(path.string(),
               found.empty() ? ": it has no column \"" : ": several columns spell \"", wanted,
               "\". Its columns are: ", present, ". Choose one with data.column");
  }
  return found.front();
}

void read_rows(const rt::files::Path& path, const std::shared_ptr<FileSource>& input,
               const std::string& column, const Visit& visit) {
  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();  // reads one page at a time
  properties.set_page_checksum_verification(true);
  const auto file = parquet::ParquetFileReader::Open(input, properties);
  const parquet::SchemaDescriptor& schema = *file->metadata()->schema();
  const int index = find_column(path, schema, column);
  const parquet::ColumnDescriptor& described = *schema.Column(index);
  if (described.physical_type() != parquet::Type::BYTE_ARRAY ||
      described.max_repetition_level() > 0) {
    rt::refuse(path.string(), ": the column \"", column,
               "\" does not hold one string per row; choose another with data.column");
  }

  Residues residues;
  int64_t row = 0;
  for (int group = 0; group < file->metadata()->num_row_groups(); ++group) {
    const auto reader =
        std::static_pointer_cast<parquet::ByteArrayReader>(file->RowGroup(group)->Column(index));
    for (; reader->HasNext(); ++row) {
      int16_t level = 0;
      int64_t present = 0;
      parquet::ByteArray value;
      reader->ReadBatch(1, &level, nullptr, &value, &present);
      const auto problem = residues.append(present > 0 ? std::string_view(value) : "");
      const std::string protein = residues.take();
      if (problem || protein.empty()) {
        rt::refuse(path.string(), ": row ", row, " (from 0): ",
                   problem.value_or("its sequence is null or empty; remove the row"));
      }
      visit(protein);
    }
  }
  if (row != file->metadata()->num_rows()) {
    rt::refuse(path.string(), ": damaged: it gave ", row, " of its ", file->metadata()->num_rows(),
               " rows");
  }
}

}  // namespace

extern "C" __attribute__((visibility("default"))) void proteins_read_parquet(
    const ParquetFile& file, const std::string& column, const Visit& visit) {
  const auto input = std::make_shared<FileSource>(file);
  try {
    read_rows(file.path, input, column, visit);
  } catch (const parquet::ParquetException& error) {
    if (input->failure) std::rethrow_exception(input->failure);
    rt::refuse(file.path.string(), ": cannot read it as Parquet: ", error.what());
  }
}

}  // namespace proteins
