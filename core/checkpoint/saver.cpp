#include "checkpoint/saver.h"

#include "checkpoint/folders.h"
#include "checkpoint/safetensors.h"
#include "comm/meeting.h"
#include "device/moment.h"

namespace runtime {
namespace {

std::string rank_file_name(int rank) {
  return fmt::format("rank-{:05}.safetensors", rank);
}

// The pieces that this rank saves.
struct Pieces {
  explicit Pieces(const State& state) {
    for (const auto& [role, parameter, flat] : state) {
      if (!parameter->is_first_copy) continue;
      for (const Piece& piece : parameter->pieces) {
        entries.push_back({fmt::format("{}@{}", state_name(role, parameter->name),
                                       fmt::join(piece.box.offset, ",")),
                           flat.scalar_type(), piece.box.shape});
        views.push_back(parameter->view(flat, piece));
      }
    }
  }

  std::vector<SafetensorsWriter::Entry> entries;
  Tensors views;
};

}  // namespace

Saver::Saver(fs::path parent, const Blueprint& model, const World& world, Options options)
    : parent_(std::move(parent)), model_(model), world_(world), options_(std::move(options)) {}

Saver::~Saver() {
  if (writing_.valid()) writing_.wait();
}

void Saver::stage(const State& state, int64_t limit) {
  staging_.emplace(Pieces(state).views, limit);
}

void Saver::start(Manifest manifest, const State& state) {
  wait();
  const int64_t step = manifest.step;
  const std::string key = fmt::format("save {}", ++saves_);
  const Pieces pieces(state);
  manifest.parameters = stored_parameters(model_);
  for (int32_t index = 0; index < std::ssize(manifest.parameters); ++index)
    manifest.parameters[index].source = model_.source_of(index).name;
  for (const StateTensor& tensor : state) {
    if (tensor.role == kWeightRole) manifest.parameters[tensor.parameter->index].source.clear();
  }
  Tensors staged = staging_ ? staging_->copy_last(pieces.views) : Tensors();
  const Moment copied;
  // Whatever has no room in the staging memory is written now.
  std::unique_ptr<SafetensorsWriter> file;
  const auto open = [path = partial_folder(step) / rank_file_name(world_.rank),
                     entries = pieces.entries] {
    fs::create_directories(path.parent_path());
    return std::make_unique<SafetensorsWriter>(path, entries, SafetensorsWriter::kWithChecksums);
  };
  try {
    if (staged.size() < pieces.views.size()) file = open();
    for (size_t i = 0; i + staged.size() < pieces.views.size(); ++i) file->write(pieces.views[i]);
  } catch (...) {
    abandon(step);
  }

  writing_ = std::async(std::launch::async,
                        [=, this, manifest = std::move(manifest), file = std::move(file),
                         staged = std::move(staged)]() mutable {
                          try {
                            copied.wait();
                            if (!file) file = open();
                            for (const at::Tensor& piece : staged) file->write(piece);
                            file->finish();
                            publish_with_the_others(std::move(manifest), key, file->header_hash());
                          } catch (...) {
                            file.reset();
                            abandon(step);
                          }
                          if (world_.rank == 0 && options_.after_publishing)
                            options_.after_publishing(step_folder(parent_, step));
                        });
}

fs::path Saver::partial_folder(int64_t step) const {
  return step_folder(parent_, step).string() + kPartial;
}

// The ranks wait here and not in a collective, where slow storage would look like a hang.
void Saver::publish_with_the_others(Manifest manifest, const std::string& key,
                                    const std::string& header_hash) const {
  const Meeting& meeting = *world_.meeting;
  const auto file_key = [&](int rank) { return fmt::format("{} of rank {}", key, rank); };
  meeting.post(file_key(world_.rank), header_hash);
  if (world_.rank != 0) {
    // Longer than rank 0, which can name the late rank.
    if (meeting.await(key, 2 * options_.timeout_seconds)) return;
    fail("rank 0 was still writing after checkpoint.timeout_seconds");
  }
  for (int rank = 0; rank < world_.size; ++rank) {
    const std::optional<std::string> hash = meeting.await(file_key(rank), options_.timeout_seconds);
    if (!hash) fail("rank {} was still writing after checkpoint.timeout_seconds", rank);
    meeting.erase(file_key(rank));
    manifest.rank_files[rank_file_name(rank)] = *hash;
  }
  const fs::path partial = partial_folder(manifest.step),
                 folder = step_folder(parent_, manifest.step);
  for (const auto& [name, contents] : model_.files) {
    write_file(partial / name, contents);
    manifest.model_files[name] = checksum(contents);
  }
  manifest.weights_stem = model_.weights_stem();
  if (options_.before_publishing) options_.before_publishing();
  write_manifest(partial, manifest);
  // The step may have been saved before, with only its weights.
  const bool replaces = fs::exists(folder);
  const fs::path replaced = replaces ? set_aside(folder, kPruned) : fs::path();
  publish(partial, folder);
  if (replaces) delete_folder(replaced);
  meeting.post(key, "published");
}

void Saver::abandon(int64_t step) const {
  std::error_code ignored;  // the next start removes it too
  fs::remove_all(partial_folder(step), ignored);
  fail(
      "cannot save step {}: {}. The earlier checkpoints are whole. Mend that or set "
      "checkpoint.dir, and run the same command again",
      step, current_error().what());
}

void Saver::then(std::function<void()> work) {
  writing_ = std::async(std::launch::async,
                        [earlier = std::move(writing_), work = std::move(work)]() mutable {
                          if (earlier.valid()) earlier.get();
                          work();
                        });
}

void Saver::check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    wait();
}

void Saver::wait() {
  if (writing_.valid()) writing_.get();
}

}  // namespace runtime
