#include "readers.h"
#include "tables/parquet_file.h"

namespace proteins {
namespace {

// An exact match wins over a case-insensitive one.
int find_column(const rt::files::Path& path, const std::vector<tables::Column>& columns,
                const std::string& wanted) {
  std::vector<int> found;
  std::string present;
  for (int i = 0; i < std::ssize(columns); ++i) {
    const std::string& name = columns[i].path;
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

}  // namespace

void read_parquet(const rt::files::Path& path, const std::string& column, const Visit& visit) {
  const auto file = tables::open_parquet(path, "FASTA");
  const int index = find_column(path, file->columns, column);
  if (!file->columns[index].has_one_string_per_row) {
    rt::refuse(path.string(), ": the column \"", column,
               "\" does not hold one string per row; choose another with data.column");
  }

  const auto cursor = file->read(index);
  Residues residues;
  int64_t row = 0;
  for (tables::Cell cell; cursor->next(cell); ++row) {
    const auto* letters = std::get_if<std::string_view>(&cell.value);
    const auto problem = residues.append(letters != nullptr ? *letters : "");
    const std::string protein = residues.take();
    if (problem || protein.empty()) {
      rt::refuse(path.string(), ": row ", row,
                 " (from 0): ", problem.value_or("its sequence is null or empty; remove the row"));
    }
    visit(protein);
  }
  if (row != file->rows)
    rt::refuse(path.string(), ": damaged: it gave ", row, " of its ", file->rows, " rows");
}

}  // namespace proteins
