#include <runtime/kit/compression.hpp>
#include <runtime/kit/files/file_types.hpp>

#include "protein_files/readers.h"

namespace proteins {
namespace {

const std::vector<std::string> kFastaSuffixes{".fasta", ".fa",   ".faa", ".fas", ".fsa",
                                              ".fst",   ".mpfa", ".pep", ".aa"};

bool starts_like_fasta(const rt::files::Path& file) {
  return rt::files::is_file(file) && rt::files::InputFile(file).read(0, 4).find('>') < 4;
}

// FASTA is often saved as .txt. BLAST and DIAMOND indexes only duplicate a file beside them.
bool may_hold_proteins(const rt::files::Path& file) {
  if (rt::files::has_suffix(file, {".txt"})) return starts_like_fasta(file);
  return !rt::files::is_metadata_file(file) &&
         !rt::files::has_suffix(file, {".phr", ".pin", ".psq", ".pdb", ".pot", ".ptf", ".pto",
                                       ".pjs", ".dmnd", ".ssi"});
}

}  // namespace

std::vector<rt::files::Path> find_sources(const rt::Options& options, bool are_tables) {
  std::vector<std::string> suffixes = tables::kSuffixes;
  for (const std::string& plain : are_tables ? tables::kCsvSuffixes : kFastaSuffixes) {
    suffixes.push_back(plain);
    for (const std::string& packed : rt::compression::kSuffixes) suffixes.push_back(plain + packed);
  }
  return rt::files::find(options, suffixes, "path", may_hold_proteins);
}

bool is_csv(const rt::files::Path& file) {
  return rt::files::has_suffix(rt::compression::plain_name(file), tables::kCsvSuffixes) &&
         !starts_like_fasta(file) && !tables::is_parquet(file);
}

bool is_fasta(const rt::files::Path& file) {
  return rt::files::has_suffix(rt::compression::plain_name(file), kFastaSuffixes) ||
         starts_like_fasta(file);
}

std::string too_long(const std::string& where, int64_t residues, int64_t limit,
                     const char* section) {
  return rt::text(where, ": the protein has ", residues, " residues, but ", section,
                  ".max_length leaves room for ", limit, "; raise that, or set ", section,
                  ".long_proteins=crop to use only a part of such proteins");
}

rt::Option column_option() {
  return rt::Option::string("column", "A table's column of sequences, in any letter case")
      .defaults_to("'sequence'");
}

rt::Option nucleotides_option() {
  return rt::Option::boolean("allow_nucleotides",
                             "Accept a file that looks like DNA or RNA as proteins")
      .keeps_results()
      .defaults_to("false");
}

}  // namespace proteins
