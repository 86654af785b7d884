#include "index.h"

#include <runtime/kit/records/parallel.hpp>

#include "protein_files/readers.h"

namespace proteins {
namespace {

using nlohmann::json;

constexpr int kIndexFormat = 2;
constexpr int64_t kIndexedBytesAtOnce = 1 << 20;

// One thread unpacks the files in order, and all cores parse.
void build_index(const rt::Options& options, const std::vector<rt::files::Path>& sources,
                 const rt::records::Store::Add& add) {
  struct Parsed {
    size_t file;
    std::optional<Place> next;
    double fraction_read;
    std::vector<Protein> proteins;
  };
  const bool allows_nucleotides = options.get<bool>("allow_nucleotides");
  NucleotideCheck check;
  rt::records::InOrder<Parsed> tasks([&](Parsed done) {
    const rt::files::Path& path = sources[done.file];
    for (Protein& protein : done.proteins) {
      if (!protein.damage.empty()) rt::refuse(protein.damage);
      protein.looks_like_nucleotides &= !allows_nucleotides;
      check.add(protein, path);
      add(protein.residues);
    }
    if (!done.next) {
      if (check.records() == 0) rt::refuse(path.string(), ": it is empty, with no protein in it");
      std::exchange(check, {}).finish(path);
    }
    add.progress(done.file, done.fraction_read);
    add.mark([&] {
      const auto [start, lines_before] = done.next.value_or(Place());
      return json::array({done.file + (done.next ? 0 : 1), start, lines_before, check});
    });
  });
  size_t file = 0;
  Place place;
  if (const json state = add.resumed(); !state.is_null()) {
    file = state[0];
    place = {state[1], state[2]};
    state[3].get_to(check);
  }
  for (; file < sources.size(); ++file, place = {}) {
    const rt::files::Path& path = sources[file];
    const auto column = options.get<std::string>("column");
    const ReadBlock read = tables::is_parquet(path)
                               ? read_parquet(path, column, {file}, place.start)
                           : is_csv(path) ? read_csv(path, column, place.start)
                                          : read_fasta(path, place);
    for (bool has_more = true; has_more;) {
      Block block = read(kIndexedBytesAtOnce);
      has_more = block.next.has_value();
      tasks.add([file, block = std::move(block)] {
        return Parsed{file, block.next, block.fraction_read, block.parse()};
      });
    }
  }
  tasks.finish();
}

}  // namespace

rt::records::Store open_index(const rt::Options& options,
                              const std::vector<rt::files::Path>& sources) {
  return {options, "proteins",
          rt::text(kIndexFormat, " ", options.get<bool>("allow_nucleotides"), " ",
                   options.get<std::string>("column")),
          sources, std::bind_front(build_index, options, std::cref(sources))};
}

}  // namespace proteins
