#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include <runtime/kit/files.hpp>

#include "tables/parts.h"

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

struct Protein {
  explicit Protein(std::string letters);

  std::string residues;
  bool looks_like_nucleotides;
  std::string damage{};  // the error message, if a row of Parquet is invalid
};

// Detects a file of DNA or RNA, whose letters are also valid residues.
class NucleotideCheck {
 public:
  // Both refuse such a file. `add` does so early, for a large file.
  void add(const Protein& protein, const rt::files::Path& path);
  void finish(const rt::files::Path& path) const;
  int64_t records() const { return records_; }

  NLOHMANN_DEFINE_TYPE_INTRUSIVE(NucleotideCheck, records_, letters_, suspect_records_,
                                 suspect_letters_, first_suspect_)

 private:
  int64_t records_ = 0, letters_ = 0;
  int64_t suspect_records_ = 0, suspect_letters_ = 0, first_suspect_ = 0;
};

// Another reader continues at an offset in FASTA, or after that many rows of a part of Parquet.
struct Place {
  int64_t start = 0, lines_before = 0;
};

// A reader only cuts its file into blocks. Any thread may then parse one.
struct Block {
  std::function<std::vector<Protein>()> parse;
  std::optional<Place> next;
  double fraction_read;
};
using ReadBlock = std::function<Block(int64_t bytes)>;

// The file may be compressed.
ReadBlock read_fasta(const rt::files::Path& path, Place place);
ReadBlock read_parquet(const rt::files::Path& path, const std::string& column,
                       const tables::Part& part, int64_t start);

}  // namespace proteins
