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

std::string done_key(int64_t step, int rank) {
  return fmt::format("saved/{}/{}", step, rank);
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

Saver::Saver(fs::path parent, const Blueprint& model, const World& world, Hooks hooks)
    : parent_(std::move(parent)), model_(model), world_(world), hooks_(std::move(hooks)) {}

Saver::~Saver() {
  release();
  if (writing_.valid()) writing_.wait();
}

void Saver::stage(const State& state, int64_t limit) {
  staging_.emplace(Pieces(state).views, limit);
}

void Saver::start(Manifest manifest, const State& state) {
  wait();
  const int64_t step = manifest.step;
  const fs::path partial = step_folder(parent_, step).string() + kPartial;
  const Pieces pieces(state);
  Tensors staged = staging_ ? staging_->copy_last(pieces.views) : Tensors();
  const Moment copied;
  // Whatever has no room in the staging memory is written now.
  std::unique_ptr<SafetensorsWriter> file;
  const auto open = [path = partial / rank_file_name(world_.rank), entries = pieces.entries] {
    fs::create_directories(path.parent_path());
    return std::make_unique<SafetensorsWriter>(path, entries, SafetensorsWriter::kWithChecksums);
  };
  try {
    if (staged.size() < pieces.views.size()) file = open();
    for (size_t i = 0; i + staged.size() < pieces.views.size(); ++i) file->write(pieces.views[i]);
  } catch (...) {
    abandon(step);
  }

  writing_ =
      std::async(std::launch::async, [=, this, manifest = std::move(manifest),
                                      file = std::move(file), staged = std::move(staged),
                                      val_loss = val_loss_.emplace().get_future()]() mutable {
        try {
          copied.wait();
          if (!file) file = open();
          for (const at::Tensor& piece : staged) file->write(piece);
          file->finish();
          world_.meeting->post(done_key(step, world_.rank), file->header_hash());
          if (world_.rank != 0) return;
          publish_when_all_have_written(std::move(manifest), partial, std::move(val_loss));
        } catch (...) {
          file.reset();
          abandon(step);
        }
        if (hooks_.after_publishing) hooks_.after_publishing(step_folder(parent_, step));
      });
}

void Saver::publish_when_all_have_written(Manifest manifest, const fs::path& partial,
                                          std::future<std::optional<double>> val_loss) const {
  const Meeting& meeting = *world_.meeting;
  for (int rank = 0; rank < world_.size; ++rank) {
    const std::string key = done_key(manifest.step, rank);
    const std::optional<std::string> hash = meeting.await(key, meeting.timeouts().training_seconds);
    if (!hash) fail("rank {} was still writing after run.timeout_seconds", rank);
    meeting.erase(key);
    manifest.rank_files[rank_file_name(rank)] = *hash;
  }
  for (const auto& [name, contents] : model_.files) {
    write_file(partial / name, contents);
    manifest.model_files[name] = checksum(contents);
  }
  manifest.parameters = stored_parameters(model_);
  manifest.val_loss = val_loss.get();
  if (hooks_.before_publishing) hooks_.before_publishing();
  write_manifest(partial, manifest);
  publish(partial, step_folder(parent_, manifest.step));
}

void Saver::abandon(int64_t step) const {
  std::error_code ignored;  // the next start removes it too
  fs::remove_all(step_folder(parent_, step).string() + kPartial, ignored);
  fail(
      "cannot save step {}: {}. The earlier checkpoints are whole. Mend that or set "
      "checkpoint.dir, "
      "and run the same command again",
      step, current_error().what());
}

void Saver::release(std::optional<double> val_loss) {
  if (val_loss_) val_loss_->set_value(val_loss);
  val_loss_.reset();
}

void Saver::check() {
  if (writing_.valid() && writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready)
    wait();
}

void Saver::wait() {
  release();
  if (writing_.valid()) writing_.get();
}

}  // namespace runtime
