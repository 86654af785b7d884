#pragma once

#include "documents.h"

namespace text {

// Finds the files that data.path names, and opens their readers.
class Sources {
 public:
  explicit Sources(const rt::Options& options);

  // Cuts the files into shards. A compressed file stays whole.
  std::vector<tables::Part> parts() const;
  std::unique_ptr<DocumentReader> open(const tables::Part& part, int64_t start,
                                       bool is_seekable) const;

  // The files with documents come first, and Megatron's indexes follow.
  std::vector<rt::files::Path> files;
  std::vector<Format> formats;  // of the files with documents
  const std::string column, separator;
};

}  // namespace text
