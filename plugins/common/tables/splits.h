// Finds the Parquet files of one split, in the folder layouts of Hugging Face datasets.
#pragma once

#include <runtime/kit/files.hpp>

namespace tables {

// Removes the Parquet files and the folders of them from `paths`, and returns the files of
// data.split. A folder stays in `paths` if it has tar shards, JSON lines, or a .json file whose
// records have one of `record_fields`.
std::vector<rt::files::Path> take_files(const rt::Options& options,
                                        std::vector<rt::files::Path>& paths,
                                        const std::vector<std::string>& record_fields);

// Returns those of some other files whose names give data.split. If that is unset, it chooses only
// where there are files of train and of validation or test, since a title may have such a word too.
std::vector<rt::files::Path> choose_split(const rt::Options& options,
                                          std::vector<rt::files::Path> paths,
                                          const std::string& where);

}  // namespace tables
