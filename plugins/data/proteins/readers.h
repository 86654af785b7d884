#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <runtime/kit/files.hpp>

namespace proteins {

// The longest known protein has under 50,000 residues.
constexpr size_t kMaxResidues = 1 << 24;

// Collects one protein's letters and converts them to upper-case residues.
class Residues {
 public:
  // Skips white space and alignment gaps. Returns an error message if a letter is invalid.
  std::optional<std::string> append(std::string_view letters);
  // Returns the residues without trailing stop marks (*), and resets this object.
  std::string take();

 private:
  std::string residues_;
};

// Detects a file of DNA or RNA, whose letters are also valid residues.
class NucleotideCheck {
 public:
  explicit NucleotideCheck(rt::files::Path path) : path_(std::move(path)) {}

  // Both refuse such a file. `add` does so early, for a large file.
  void add(std::string_view residues);
  void finish() const;

 private:
  rt::files::Path path_;
  int64_t records_ = 0, letters_ = 0;
  int64_t suspect_records_ = 0, suspect_letters_ = 0, first_suspect_ = 0;
};

using Visit = std::function<void(const std::string& residues)>;

// Reads a plain or gzipped file.
void read_fasta(const rt::files::Path& path, const Visit& visit);
void read_parquet(const rt::files::Path& path, const std::string& column, const Visit& visit);

}  // namespace proteins
