#include <zlib.h>

#include <regex>
#include <set>

#include "harness/workspace.h"

#ifdef WITH_PARQUET
#include <arrow/io/file.h>
#include <parquet/stream_writer.h>
#endif

namespace {

const std::string kClean =
    ">one first\nMKTAYIAKQR\n>two\nGSHMLEDPVX\n>three\nACDEFGHIKLMNPQRSTVWY\n";
const std::vector<std::string> kSequences = {"MKTAYIAKQR", "GSHMLEDPVX", "ACDEFGHIKLMNPQRSTVWY"};

std::string replaced(const std::string& text, const char* pattern, const char* with) {
  return std::regex_replace(text, std::regex(pattern), with);
}

// The residues of what the probe recorded, with the masking undone.
std::string residues(const json& sample) {
  std::string letters;
  for (size_t i = 1; i + 1 < sample["labels"].size(); ++i) {
    const int id = sample[sample["labels"][i] == -100 ? "input_ids" : "labels"][i];
    letters += id == 3 ? '?' : static_cast<char>('A' + id - 4);
  }
  return letters;
}

class Proteins : public Workspace {
 public:
  Proteins() { write("clean.fasta", kClean); }

  std::vector<json> seen(const std::string& path, const std::string& settings = "") const {
    return recorded("data.plugin=proteins data.path=" + path + " " + settings);
  }
  void bad(const std::string& path, const std::vector<std::string>& parts) const {
    refuses("run exp.toml --strategy fsdp --nproc 2 data.plugin=proteins data.path=" + path, parts);
  }
  // One gzip member for each part, as bgzip writes them.
  void write_gzip(const std::string& name, const std::vector<std::string>& parts) const {
    for (const std::string& part : parts) {
      gzFile file = gzopen((*this / name).c_str(), "ab");
      gzwrite(file, part.data(), part.size());
      gzclose(file);
    }
  }
};

}  // namespace

TEST_CASE_FIXTURE(Proteins, "FASTA as people save it gives the samples of the clean file") {
  const std::vector<json> clean = seen("clean.fasta");
  std::set<std::string> read;
  for (const json& sample : clean) read.insert(residues(sample));
  CHECK(read == std::set(kSequences.begin(), kSequences.end()));

  std::string lower = kClean;
  for (char& letter : lower) letter = static_cast<char>(std::tolower(letter));
  const std::map<std::string, std::string> variants = {
      {"crlf.fa", replaced(kClean, "\n", "\r\n")},
      {"cr.FASTA", replaced(kClean, "\n", "\r")},
      {"lower.faa", lower},
      {"wrapped.fas", replaced(kClean, "([A-Z]{4})", "$1\n")},
      {"blank.txt", "\n; a comment\n" + replaced(kClean, "\n", "\n\n")},
      {"mark.FA", "\xEF\xBB\xBF" + kClean},
      {"stop.pep", replaced(kClean, "([A-Z])\n", "$1*\n")},
      {"spaces.fsa", replaced(kClean, "([A-Z])\n", "$1* \t\n")},
      {"aligned.a2m", replaced(kClean, "([A-Z]{3})", "-$1..")},
      {"unended", kClean.substr(0, kClean.size() - 1)}};
  for (const auto& [name, text] : variants) {
    write(name, text);
    CHECK_MESSAGE(seen(name) == clean, std::string(name));
  }
  write_gzip("whole.fasta.gz", {kClean});
  CHECK(seen("whole.fasta.gz") == clean);

  write("parts/1.FA", kClean.substr(0, 22));
  write_gzip("parts/2.fasta.BGZ", {kClean.substr(22, 9), kClean.substr(31), ""});
  write("parts/._1.FA", "a macOS companion");
  write("parts/1.FA.fai", "an index");
  CHECK(seen("parts") == clean);
}

TEST_CASE_FIXTURE(Proteins, "a damaged or empty FASTA file names itself") {
  for (const auto& [text, message] : std::map<std::string, std::string>{
           {"", "bad.fa: it is empty"},
           {"MKT\n", "bad.fa:1: not FASTA"},
           {">a\r\nMK\r\nM7T\r\n", "bad.fa:3: got \"7\""},
           {">a\nMKT>b\nMK\n", "bad.fa:2: got \">\""},
           {">a\nMK\n>b\n>c\nMK\n", "bad.fa:3: this record has no residues"},
           {">a\n--..\n", "bad.fa:1: this record has no residues"},
           {"BZh91AY", "compressed with bzip2"},
           {std::string("\xFF\xFE>\0a\0", 6), "UTF-16"}}) {
    write("bad.fa", text);
    bad("[clean.fasta,bad.fa]", {message});
  }
  write_gzip("cut.fa.gz", {kClean});
  write("half.fa.gz", read_text(source_dir() + "/data/uniprot-2k.fasta.gz").substr(0, 300000));
  fs::resize_file(*this / "cut.fa.gz", fs::file_size(*this / "cut.fa.gz") - 6);
  // A second member that does not start as one, and bgzip without its closing block.
  write_gzip("one.fa.gz", {kClean});
  const std::string member = read_text(*this / "one.fa.gz");
  write("junk.fa.gz", member + std::string(100000, 'x'));
  write("open.fa.gz", member.substr(0, 3) + '\4' + member.substr(4, 6) +
                          std::string("\6\0BC\2\0\0\0", 8) + member.substr(10));
  for (const char* name : {"cut.fa.gz", "half.fa.gz", "junk.fa.gz", "open.fa.gz"})
    bad(name, {name, "damaged or cut short"});
  write("empty/notes.md", "");
  bad("empty", {"data.path", ".fasta"});
}

TEST_CASE_FIXTURE(Proteins, "nucleotides are refused but a peptide that looks like them is not") {
  const std::string gene = "ATGGCGTACGTTAGCNNATCGGATCCGATTACAGGCTTAACGGATCTAGCTAGGCTAA";
  write("rna.fa", ">a\n" + replaced(gene, "T", "u"));
  write("mixed.fa", kClean + ">gene\n" + gene);
  seen("rna.fa", "data.allow_nucleotides=true");
  bad("rna.fa", {"rna.fa", "nucleotides"});
  bad("mixed.fa", {"mixed.fa", "1 of the 4 sequences", "number 4"});
  write("peptide.fa", kClean + ">peptide\nGATTACAGGCAT\n");
  seen("peptide.fa");
}

TEST_CASE_FIXTURE(Proteins, "a folder's proteins are all taken and taken once") {
  write("set/a.fa", kClean);
  write("set/notes.txt", "From UniProt");
  seen("set");
  bad("[set,set/a.fa]", {"a.fa is listed twice"});
  for (const std::string name : {"b.txt", "b.fa.xz"}) {
    write("set/" + name, kClean);
    bad("set", {name, "would be left out", "set/*.fa"});
    fs::remove(*this / "set" / name);
  }
}

TEST_CASE_FIXTURE(Proteins, "the index is reused until the file changes") {
  seen("clean.fasta");
  CHECK(read_text(*this / "stderr").find("indexing") != std::string::npos);
  seen("clean.fasta");
  CHECK(read_text(*this / "stderr").find("indexing") == std::string::npos);

  const auto written = fs::last_write_time(*this / "clean.fasta");
  write("clean.fasta", replaced(kClean, "MKTAY", "WW*WW"));
  fs::last_write_time(*this / "clean.fasta", written);
  CHECK(residues(seen("clean.fasta", "data.shuffle=false train.batch_samples=1")[0]) ==
        "WW?WWIAKQR");
}

TEST_CASE_FIXTURE(Proteins, "long proteins are cut at their end or at a random place") {
  write("long.fa", ">a\n" + kSequences[2]);
  for (const json& sample : seen("long.fa", "data.max_length=7")) {
    CHECK(residues(sample) == "ACDEF");
    CHECK(sample["input_ids"].front() == 0);
    CHECK(sample["input_ids"].back() == 2);
  }
  std::set<size_t> starts;
  for (const json& sample :
       seen("long.fa", "data.max_length=7 data.random_crop=true train.steps=60")) {
    starts.insert(kSequences[2].find(residues(sample)));
  }
  CHECK(starts.size() == 16);
  CHECK(*starts.rbegin() == 15);
}

TEST_CASE_FIXTURE(Proteins, "15% of residues are chosen and 80% of those are masked") {
  write("long.fa", ">a\n" + std::string(2000, 'A'));
  double residue_count = 0, chosen = 0, masked = 0, kept = 0;
  std::set<json> distinct;
  for (const json& sample : seen("long.fa", "train.steps=20")) {
    const std::vector<int> ids = sample["input_ids"], labels = sample["labels"];
    REQUIRE(ids.size() == 1024);
    CHECK(labels.front() + labels.back() == -200);
    distinct.insert(sample["labels"]);
    for (size_t i = 1; i + 1 < ids.size(); ++i, ++residue_count) {
      if (labels[i] == -100) continue;
      ++chosen;
      masked += ids[i] == 32 ? 1 : 0;
      kept += ids[i] == labels[i] ? 1 : 0;
    }
  }
  // Four standard deviations each. A random token is <mask>, or the same one, once in 33.
  CHECK(std::abs(chosen / residue_count - 0.15) < 0.0045);
  CHECK(std::abs(masked / chosen - 0.803) < 0.013);
  CHECK(std::abs(kept / chosen - 0.103) < 0.010);
  CHECK(distinct.size() == 100);
}

#ifdef WITH_PARQUET
TEST_CASE_FIXTURE(Proteins, "Parquet gives the samples of the same FASTA") {
  const auto write_parquet = [&](const std::string& name, const std::string& column,
                                 const std::vector<std::optional<std::string>>& rows) {
    namespace schema = parquet::schema;
    const schema::NodeVector fields = {
        schema::PrimitiveNode::Make("id", parquet::Repetition::REQUIRED, parquet::Type::DOUBLE),
        schema::PrimitiveNode::Make(column, parquet::Repetition::OPTIONAL,
                                    parquet::Type::BYTE_ARRAY, parquet::ConvertedType::UTF8)};
    parquet::StreamWriter writer(parquet::ParquetFileWriter::Open(
        *arrow::io::FileOutputStream::Open(*this / name),
        std::static_pointer_cast<schema::GroupNode>(
            schema::GroupNode::Make("schema", parquet::Repetition::REQUIRED, fields))));
    for (const auto& row : rows) writer << 1.0 << row << parquet::EndRow << parquet::EndRowGroup;
  };
  const std::vector<json> clean = seen("clean.fasta");
  write_parquet("a.PARQUET", "Sequence", {kSequences[0], "gshmledpvx*", kSequences[2]});
  CHECK(seen("a.PARQUET") == clean);
  write_parquet("b.parquet", "text", {kSequences.begin(), kSequences.end()});
  CHECK(seen("b.parquet", "data.column=text") == clean);

  write_parquet("dna.bin", "sequence", {"ATGGCGTACGTTAGCATCGGATCC"});
  bad("dna.bin", {"dna.bin", "nucleotides"});
  bad("b.parquet", {"b.parquet", "no column \"sequence\"", "id, text"});
  bad("b.parquet data.column=id", {"b.parquet", "one string per row"});
  write_parquet("null.parquet", "sequence", {"MK", std::nullopt});
  bad("null.parquet", {"null.parquet: row 1"});
  fs::resize_file(*this / "a.PARQUET", 40);
  bad("a.PARQUET", {"a.PARQUET", "as Parquet"});
}
#endif

TEST_CASE_FIXTURE(Proteins, "a Parquet library that does not load stops only Parquet") {
  write("tree/parquet_reader.so", "not a library");
  write("a.parquet", "PAR1");
  fs::create_directory(*this / "tree/plugins");
  fs::copy(build_dir() + "/lib/runtime/plugins/proteins.so", *this / "tree/plugins");
  const std::string moved = " run.plugin_path=tree/plugins";
  CHECK(seen("clean.fasta", moved) == seen("clean.fasta"));
  bad("a.parquet" + moved, {"a.parquet", "library does not load", "pyarrow"});
}
