// Only this file and arrow_csv.cpp link against Arrow. arrow_library.h says why.
#include <arrow/buffer.h>
#include <arrow/io/interfaces.h>
#include <arrow/util/key_value_metadata.h>
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include <exception>

#include "tables/parquet_file.h"

namespace tables {
namespace {

// Feeds Arrow from a file whose reads are retried. An exception is stored until Arrow returns.
class FileSource : public arrow::io::RandomAccessFile {
 public:
  explicit FileSource(Input file) : file_(std::move(file)) {}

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
      failure_ = std::current_exception();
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

  // Calls into Arrow, and turns its errors into ours.
  auto guard(const auto& call) const {
    try {
      return call();
    } catch (const parquet::ParquetException& error) {
      if (failure_) std::rethrow_exception(failure_);
      rt::refuse(file_.path.string(), ": cannot read it as Parquet: ", error.what());
    }
  }

 private:
  Input file_;
  std::exception_ptr failure_;
  int64_t offset_ = 0;
};

template <typename Physical>
class TypedCursor : public Cursor {
 public:
  TypedCursor(parquet::ParquetFileReader& file, const FileSource& source, int column,
              int first_group)
      : file_(file),
        source_(source),
        column_(column),
        group_(first_group),
        is_unsigned_(file.metadata()->schema()->Column(column)->sort_order() ==
                     parquet::SortOrder::UNSIGNED) {}

  bool next(Cell& cell) override {
    return source_.guard([&] {
      while (!reader_ || !reader_->HasNext()) {
        reader_.reset();
        if (group_ == file_.metadata()->num_row_groups()) return false;
        reader_ = std::static_pointer_cast<Reader>(file_.RowGroup(group_++)->Column(column_));
      }
      cell = {};
      Stored stored{};
      int64_t values = 0;
      if (reader_->ReadBatch(1, &cell.definition, &cell.repetition, &stored, &values) != 1)
        throw parquet::ParquetException("a page has fewer values than its header says");
      if (values > 0) convert(stored, cell);
      return true;
    });
  }

 private:
  using Reader = parquet::TypedColumnReader<Physical>;
  using Stored = Physical::c_type;

  void convert(const Stored& stored, Cell& cell) const {
    if constexpr (std::is_same_v<Stored, parquet::ByteArray>) {
      cell.value = std::string_view(stored);
    } else if constexpr (std::is_same_v<Stored, parquet::FixedLenByteArray>) {
      cell.value = std::string_view(reinterpret_cast<const char*>(stored.ptr),
                                    reader_->descr()->type_length());
    } else if constexpr (std::is_same_v<Stored, parquet::Int96>) {
      cell.value = parquet::Int96GetSeconds(stored);
    } else if constexpr (std::is_same_v<Stored, bool> || std::is_floating_point_v<Stored>) {
      cell.value = stored;
    } else if (is_unsigned_) {
      cell.value = uint64_t{static_cast<std::make_unsigned_t<Stored>>(stored)};
    } else {
      cell.value = int64_t{stored};
    }
  }

  parquet::ParquetFileReader& file_;
  const FileSource& source_;
  int column_, group_;
  bool is_unsigned_;
  std::shared_ptr<Reader> reader_;
};

void describe_leaf(const parquet::schema::PrimitiveNode& node, Field& field) {
  using enum Field::Type;
  const parquet::LogicalType& logical = *node.logical_type();
  const parquet::Type::type physical = node.physical_type();
  if (logical.is_string() || logical.is_enum()) {
    field.type = kText;
  } else if (logical.is_JSON()) {
    field.type = kJson;
  } else if (logical.is_date()) {
    field.type = kDate;
  } else if (logical.is_timestamp()) {
    using Unit = parquet::LogicalType::TimeUnit;
    const auto unit = static_cast<const parquet::TimestampLogicalType&>(logical).time_unit();
    field.type = kTimestamp;
    field.ticks_per_second = unit == Unit::MILLIS   ? 1'000
                             : unit == Unit::MICROS ? 1'000'000
                                                    : 1'000'000'000;
  } else if (physical == parquet::Type::INT96) {
    field.type = kTimestamp;
  } else if (logical.is_none() || logical.is_int()) {
    const bool is_binary =
        physical == parquet::Type::BYTE_ARRAY || physical == parquet::Type::FIXED_LEN_BYTE_ARRAY;
    field.type = is_binary ? kBinary : kNumber;
  } else {
    field.type = kOther;
  }
}

// Adds the group's fields to `parent`, and numbers their columns from its `end_column` on.
void describe_children(const parquet::schema::GroupNode& group, Field& parent) {
  for (int i = 0; i < group.field_count(); ++i) {
    const parquet::schema::Node& node = *group.field(i);
    Field field{.name = node.name(),
                .is_repeated = node.is_repeated(),
                .definition = parent.definition + (node.is_required() ? 0 : 1),
                .repetition = parent.repetition + (node.is_repeated() ? 1 : 0),
                .first_column = parent.end_column,
                .end_column = parent.end_column};
    if (node.is_group()) {
      if (node.logical_type()->is_list()) field.type = Field::Type::kList;
      if (node.logical_type()->is_map()) field.type = Field::Type::kMap;
      describe_children(static_cast<const parquet::schema::GroupNode&>(node), field);
    } else {
      describe_leaf(static_cast<const parquet::schema::PrimitiveNode&>(node), field);
      ++field.end_column;
    }
    parent.end_column = field.end_column;
    // A group without columns stores nothing, not even whether it is null.
    if (field.end_column > field.first_column) parent.children.push_back(std::move(field));
  }
}

class ArrowFile : public ParquetFile {
 public:
  explicit ArrowFile(const Input& input) : source_(std::make_shared<FileSource>(input)) {
    source_->guard([&] {
      parquet::ReaderProperties properties;
      properties.enable_buffered_stream();  // reads one page at a time
      properties.set_page_checksum_verification(true);
      file_ = parquet::ParquetFileReader::Open(source_, properties);
      describe(*file_->metadata());
    });
  }

  std::unique_ptr<Cursor> read(int column, int first_group) const override {
    switch (file_->metadata()->schema()->Column(column)->physical_type()) {
      case parquet::Type::BOOLEAN:
        return cursor<parquet::BooleanType>(column, first_group);
      case parquet::Type::INT32:
        return cursor<parquet::Int32Type>(column, first_group);
      case parquet::Type::INT64:
        return cursor<parquet::Int64Type>(column, first_group);
      case parquet::Type::INT96:
        return cursor<parquet::Int96Type>(column, first_group);
      case parquet::Type::FLOAT:
        return cursor<parquet::FloatType>(column, first_group);
      case parquet::Type::DOUBLE:
        return cursor<parquet::DoubleType>(column, first_group);
      case parquet::Type::FIXED_LEN_BYTE_ARRAY:
        return cursor<parquet::FLBAType>(column, first_group);
      default:  // Arrow refuses to read a column of an unknown type.
        return cursor<parquet::ByteArrayType>(column, first_group);
    }
  }

 private:
  void describe(const parquet::FileMetaData& metadata) {
    rows = metadata.num_rows();
    for (int i = 0; i < metadata.num_row_groups(); ++i) {
      const int64_t count = metadata.RowGroup(i)->num_rows();
      if (count < 0 || count > rows - group_starts.back()) break;
      group_starts.push_back(group_starts.back() + count);
    }
    if (group_starts.back() != rows || std::ssize(group_starts) != metadata.num_row_groups() + 1)
      throw parquet::ParquetException("it is damaged: its row groups do not add up to its ", rows,
                                      " rows");
    describe_children(*metadata.schema()->group_node(), schema);
    for (int i = 0; i < metadata.num_columns(); ++i) {
      const parquet::ColumnDescriptor& column = *metadata.schema()->Column(i);
      columns.push_back(
          {column.path()->ToDotString(), column.physical_type() == parquet::Type::BYTE_ARRAY &&
                                             column.max_repetition_level() == 0});
    }
    if (const auto& pairs = metadata.key_value_metadata())
      hugging_face_metadata = pairs->Get("huggingface").ValueOr("");
  }

  template <typename Physical>
  std::unique_ptr<Cursor> cursor(int column, int first_group) const {
    return std::make_unique<TypedCursor<Physical>>(*file_, *source_, column, first_group);
  }

  std::shared_ptr<FileSource> source_;
  std::unique_ptr<parquet::ParquetFileReader> file_;
};

}  // namespace

extern "C" __attribute__((visibility("default"))) ParquetFile* runtime_open_parquet(
    const Input& input) {
  return new ArrowFile(input);
}

}  // namespace tables
