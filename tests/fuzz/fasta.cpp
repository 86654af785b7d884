#include "harness.h"
#include "proteins/readers.h"

void fuzz::try_input(std::string_view input) {
  accepts<rt::Error>("a.fasta", [&] {
    proteins::read_fasta(file_with("a.fasta", input), [](const std::string& residues) {
      require(!residues.empty() &&
                  residues.find_first_not_of("ABCDEFGHIJKLMNOPQRSTUVWXYZ*") == std::string::npos,
              "a protein is made of residues");
    });
  });
}
