#include "readers.h"

namespace proteins {

void read_parquet(const files::Path& path, const std::string& /*column*/, const Visit& /*visit*/) {
  rt::refuse(path.string(),
             ": the proteins plugin was built without Arrow's Parquet library; "
             "rebuild it with that library, or use FASTA");
}

}  // namespace proteins
