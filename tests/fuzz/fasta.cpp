#include "harness.h"
#include "protein_files/readers.h"

void fuzz::try_input(std::string_view input) {
  accepts<rt::Error>("a.fasta", [&] {
    const auto path = file_with("a.fasta", input);
    const auto in_blocks_of = [&](int64_t bytes) {
      std::vector<std::string> all;
      const proteins::ReadBlock read = proteins::read_fasta(path, {});
      for (bool has_more = true; has_more;) {
        const proteins::Block block = read(bytes);
        for (const proteins::Protein& protein : block.parse()) all.push_back(protein.residues);
        has_more = block.next.has_value();
      }
      return all;
    };
    const std::vector<std::string> all = in_blocks_of(1 << 16);
    for (const std::string& residues : all) {
      require(!residues.empty() &&
                  residues.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ*") == std::string::npos,
              "a protein is made of residues");
    }
    require(in_blocks_of(7) == all, "the cuts between blocks change nothing");
  });
}
