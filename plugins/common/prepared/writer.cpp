#include "prepared/writer.h"

#include <runtime/archive.hpp>
#include <runtime/ops.hpp>

namespace prepared {
namespace {

constexpr const char *kPrefix = "prepared-", *kSuffix = ".safetensors", *kPartial = ".partial";

}  // namespace

std::vector<rt::Option> Writer::options() {
  using rt::Option;
  return {Option::integer("file_samples", "Samples per output file. One file is held in memory")
              .defaults_to("128")
              .at_least(1)
              .at_most(1 << 24),
          Option::integer("batch_samples", "The batch size per rank")
              .defaults_to("8")
              .at_least(1)
              .at_most(1 << 24)};
}

Writer::Writer(const rt::Options& options, const rt::Task& task)
    : task_(task),
      size_(task.data_size()),
      file_samples_(options.get<int64_t>("file_samples")),
      batch_samples_(options.get<int64_t>("batch_samples")) {}

rt::files::Path Writer::path_of(int64_t piece, const char* suffix) const {
  return task_.folder() / rt::text(kPrefix, rt::files::padded(piece, 7), kSuffix, suffix);
}

// The dataset reads every .safetensors file in a folder, so an old file would be mixed with the new
// ones.
void Writer::begin() const {
  for (const rt::files::Path& path : rt::files::in_folder(task_.folder(), {kSuffix}))
    rt::refuse(path.string(), " is in the way; choose another --out, or delete the earlier files");
  rt::files::remove_matching(task_.folder(),
                             rt::text(kPrefix, "+([0-9])", kSuffix, kPartial).c_str());
}

void Writer::run(int64_t piece) const {
  std::map<std::string, rt::Tensor> tensors;
  const int64_t end = std::min(size_, (piece + 1) * file_samples_);
  for (int64_t first = piece * file_samples_; first < end; first += batch_samples_) {
    int64_t number = first;
    for (const Fields& fields : prepare(task_.read(first, std::min(batch_samples_, end - first)))) {
      for (const auto& [field, values] : fields) {
        if (!rt::is_finite(values))
          rt::fail("the ", field, " of sample ", number,
                   " are not finite; check the weights, or set precision.compute to bf16 or fp32");
        tensors[rt::files::padded(number, 10) + "." + field] = values.in_main_memory();
      }
      ++number;
    }
  }
  if (!tensors.empty()) rt::write_archive(path_of(piece, kPartial), tensors);
}

// The files get their final names last, so that an unfinished folder cannot be trained on.
void Writer::finish() const {
  for (int64_t piece = 0; piece < piece_count(); ++piece) {
    if (exists(path_of(piece, kPartial))) rename(path_of(piece, kPartial), path_of(piece));
  }
  if (rt::files::in_folder(task_.folder(), {kSuffix}).empty())
    rt::refuse("every sample was skipped, so nothing is prepared; fix the data");
  rt::log("prepared; train on it with data.plugin=tensors data.path=", task_.folder().string());
}

}  // namespace prepared
