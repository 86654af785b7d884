// Finds and reads files of proteins: FASTA, Parquet, CSV and TSV.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include <nlohmann/json.hpp>

#include <runtime/kit/files.hpp>

#include "tables/parts.h"
#include "tables/sheet.h"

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
  std::string id{};      // the first word of a FASTA header
  std::string damage{};  // the error message, if a table's row is invalid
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

// Another reader continues at an offset in FASTA, or after that many rows of a table or of a part
// of Parquet.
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
ReadBlock read_csv(const rt::files::Path& path, const std::string& column, int64_t start);
// Returns the protein in the sheet's first column.
Protein protein_in(const tables::Sheet& sheet);

// Returns the files of the option `path`. In a folder, those are Parquet and either CSV or FASTA.
std::vector<rt::files::Path> find_sources(const rt::Options& options, bool are_tables);
bool is_csv(const rt::files::Path& file);
// Goes by the file's suffix, or else by its first bytes.
bool is_fasta(const rt::files::Path& file);
rt::Option column_option();
rt::Option nucleotides_option();
// Returns the message for a protein that `section` neither takes whole nor may crop.
std::string too_long(const std::string& where, int64_t residues, int64_t limit,
                     const char* section);

}  // namespace proteins
