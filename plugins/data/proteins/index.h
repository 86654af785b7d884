#pragma once

#include <runtime/kit/records.hpp>

namespace proteins {

// Neither gzip nor Parquet allows cheap random access, so the index holds the residues themselves.
rt::records::Store open_index(const rt::Options& options,
                              const std::vector<rt::files::Path>& sources);

}  // namespace proteins
