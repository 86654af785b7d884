// Interprets a file's schema: Parquet's forms of lists, and Hugging Face's features.
#pragma once

#include <map>

#include "tables/parquet_file.h"

namespace tables {

// Returns whether a list's repeated field only wraps the element. In old files it is the element.
bool wraps_element(const Field& list);
// Recognizes the struct of `bytes` and `path` in which Image, Video and Audio features are stored.
bool is_file_struct(const Field& field);
bool has_binary_leaf(const Field& field);

// Refuses a schema that is nested too deeply, or has a list or a map of an invalid form.
void check_schema(const ParquetFile& file, const rt::files::Path& path);

// Returns the names of each ClassLabel feature's classes, by column.
std::map<int, std::vector<std::string>> class_names(const ParquetFile& file,
                                                    const rt::files::Path& path);

}  // namespace tables
