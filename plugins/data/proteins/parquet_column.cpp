// The only code that is linked against Arrow. See parquet.cpp.
#include <parquet/column_reader.h>
#include <parquet/file_reader.h>
#include <parquet/metadata.h>
#include <parquet/schema.h>

#include "readers.h"

namespace proteins {
namespace {

// An exact match wins over one in another letter case.
int find_column(const files::Path& path, const parquet::SchemaDescriptor& schema,
                const std::string& wanted) {
  std::vector<int> found;
  std::string present;
  for (int i = 0; i < schema.num_columns(); ++i) {
    const std::string name = schema.Column(i)->path()->ToDotString();
    if (name == wanted) return i;
    if (files::lower_case(name) == files::lower_case(wanted)) found.push_back(i);
    present += (i == 0 ? "" : ", ") + name;
  }
  if (found.size() != 1) {
    rt::refuse(path.string(),
               found.empty() ? ": it has no column \"" : ": several columns spell \"", wanted,
               "\". Its columns are: ", present, ". Choose one with data.column");
  }
  return found.front();
}

void read_rows(const files::Path& path, const std::string& column, const Visit& visit) {
  parquet::ReaderProperties properties;
  properties.enable_buffered_stream();  // a page at a time, however large the row group
  properties.set_page_checksum_verification(true);
  const auto file = parquet::ParquetFileReader::OpenFile(path.string(), false, properties);
  const parquet::SchemaDescriptor& schema = *file->metadata()->schema();
  const int index = find_column(path, schema, column);
  const parquet::ColumnDescriptor& described = *schema.Column(index);
  if (described.physical_type() != parquet::Type::BYTE_ARRAY ||
      described.max_repetition_level() > 0) {
    rt::refuse(path.string(), ": the column \"", column,
               "\" does not hold one string a row; choose another with data.column");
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
    const files::Path& path, const std::string& column, const Visit& visit) {
  try {
    read_rows(path, column, visit);
  } catch (const parquet::ParquetException& error) {
    rt::refuse(path.string(), ": cannot read it as Parquet: ", error.what());
  }
}

}  // namespace proteins
