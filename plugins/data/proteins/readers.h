#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "files/files.h"

namespace proteins {

// The longest known protein has under 50,000 residues.
constexpr size_t kMaxResidues = 1 << 24;

// Gathers one protein's letters, as people write them, into upper-case residues.
class Residues {
 public:
  // Skips white space. Gives what is wrong, if anything is.
  std::optional<std::string> append(std::string_view letters);
  // Without the closing stop marks. Starts over.
  std::string take();

 private:
  std::string residues_;
};

using Visit = std::function<void(const std::string& residues)>;

// Plain or gzipped.
void read_fasta(const files::Path& path, const Visit& visit);
void read_parquet(const files::Path& path, const std::string& column, const Visit& visit);

}  // namespace proteins
