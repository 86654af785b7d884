#include "checkpoint/saver.h"

#include <nlohmann/json.hpp>

#include "base/storage_error.h"
#include "checkpoint/bucket.h"
#include "checkpoint/folders.h"
#include "comm/store.h"
#include "device/event.h"
#include "formats/safetensors.h"

namespace runtime {
namespace {

using nlohmann::json;

// Returns the folder in which a save writes its files.
fs::path partial_folder(const fs::path& parent, int64_t step) {
  return step_folder(parent, step).string() + (is_s3(parent) ? "" : kPartial);
}

// Lists the pieces that this rank saves.
struct Pieces {
  using Boxes = std::vector<std::tuple<std::string, Shape, Shape>>;  // name, offset and shape

  explicit Pieces(const State& state) {
    for (const auto& [role, parameter, flat] : state) {
      if (!parameter->is_first_copy) continue;
      for (const Piece& piece : parameter->pieces) {
        const std::string name = state_name(role, parameter->name);
        entries.push_back(
            {piece_name(name, piece.box.offset), flat.scalar_type(), piece.box.shape});
        boxes.emplace_back(name, piece.box.offset, piece.box.shape);
        views.push_back(parameter->view(flat, piece));
      }
    }
  }

  std::vector<SafetensorsWriter::Entry> entries;
  Boxes boxes;
  Tensors views;
};

// A rank sends this to rank 0: its file's name, the hash of its header, and its pieces.
using WrittenFile = std::tuple<std::string, std::string, Pieces::Boxes>;

void add_rank_files(const std::vector<std::string>& reports, Manifest& manifest) {
  std::map<std::string, std::vector<PiecePlace>> places;
  for (const std::string& report : reports) {
    const auto [name, hash, boxes] = json::from_cbor(report).get<WrittenFile>();
    for (const auto& [tensor, offset, shape] : boxes)
      places[tensor].push_back({std::ssize(manifest.rank_files), offset, shape});
    manifest.rank_files[name] = hash;
  }
  manifest.pieces = PieceIndex::of(places);
}

}  // namespace

Saver::Report Saver::Report::of(const std::function<std::string()>& work) {
  try {
    return {kWritten, work()};
  } catch (...) {
    return {current_error_is_transient() ? kTransient : kFailed, current_error().what()};
  }
}

Saver::Saver(const Blueprint& model, const World& world, double timeout_seconds)
    : model_(model), world_(world), timeout_seconds_(timeout_seconds) {}

Saver::~Saver() {
  if (writing_.valid()) writing_.wait();
}

void Saver::stage(const State& state, int64_t limit) {
  staging_.emplace(Pieces(state).views, limit);
}

void Saver::start(Manifest manifest, const State& state, Destination destination) {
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
  const DeviceEvent copied;
  // Tensors that do not fit in the staging memory are written now.
  std::unique_ptr<SafetensorsWriter> file;
  const std::string name = is_s3(destination.parent)
                               ? bucket::new_rank_file_name(world_.rank)
                               : fmt::format("rank-{:05}.safetensors", world_.rank);
  const auto open = [path = partial_folder(destination.parent, step) / name,
                     entries = pieces.entries] {
    if (!is_s3(path)) fs::create_directories(path.parent_path());
    return std::make_unique<SafetensorsWriter>(path, entries, SafetensorsWriter::kWithChecksums);
  };
  Report own = Report::of([&] {
    if (staged.size() < pieces.views.size()) file = open();
    for (size_t i = 0; i + staged.size() < pieces.views.size(); ++i) file->write(pieces.views[i]);
    return "";
  });

  auto finish = [=, this, manifest = std::move(manifest), destination = std::move(destination),
                 file = std::move(file), staged = std::move(staged),
                 boxes = pieces.boxes]() mutable {
    copied.wait();
    if (own.kind == Report::kWritten) {
      own = Report::of([&] {
        if (!file) file = open();
        for (const at::Tensor& piece : staged) file->write(piece);
        file->finish();
        std::string report;
        json::to_cbor(WrittenFile(name, file->header_hash(), boxes), report);
        return report;
      });
    }
    file.reset();
    const Report outcome = publish_with_the_others(std::move(manifest), destination, key, own);
    if (outcome.kind != Report::kWritten) {
      const std::string cause = fmt::format("cannot save step {}: {}", step, outcome.text);
      if (outcome.kind == Report::kTransient) throw TransientError(cause);
      fail(
          "{}. The earlier checkpoints are intact. Fix the cause or set checkpoint.dir, and run "
          "the same command again",
          cause);
    }
    if (world_.rank == 0 && destination.after_publishing)
      destination.after_publishing(step_folder(destination.parent, step));
  };
  writing_ = std::async(std::launch::async, std::move(finish));

  // A rank with little to write must not move on to a collective, where its wait would time out.
  const Store& store = *world_.store;
  if (store.next_number("arrivals at " + key) + 1 == world_.size) store.post(key + " began", "");
  store.await(key + " began", timeout_seconds_);
}

// The ranks wait here and not in a collective, where slow storage would look like a hang.
Saver::Report Saver::publish_with_the_others(Manifest manifest, const Destination& destination,
                                             const std::string& key, const Report& own) const {
  const Store& store = *world_.store;
  const auto file_key = [&](int rank) { return fmt::format("{} of rank {}", key, rank); };
  const auto late = [](int rank) {
    return Report{Report::kFailed,
                  fmt::format("rank {} was still writing after checkpoint.timeout_seconds", rank)};
  };
  store.post(file_key(world_.rank), own.to_post());
  if (world_.rank != 0) {
    // Wait longer than rank 0 does, since rank 0 can name the late rank.
    const std::optional<std::string> posted = store.await(key, 2 * timeout_seconds_);
    return posted ? Report::parse(*posted) : late(0);
  }

  // Even after a failure, all must have stopped writing before their folder can be removed.
  Report outcome{Report::kWritten, ""};
  std::vector<std::string> reports;
  for (int rank = 0; rank < world_.size; ++rank) {
    const std::optional<std::string> posted = store.await(file_key(rank), timeout_seconds_);
    const Report report = posted ? Report::parse(*posted) : late(rank);
    if (report.kind != Report::kWritten && outcome.kind != Report::kFailed) outcome = report;
    if (!posted) break;
    store.erase(file_key(rank));
    reports.push_back(report.text);
  }
  const Report held = Report::of([&] {
    if (destination.is_lost && destination.is_lost())
      throw TransientError(destination.parent.string() + " was deleted or replaced");
    return "";
  });
  if (held.kind != Report::kWritten) outcome = held;
  if (outcome.kind == Report::kWritten) {
    outcome = Report::of([&] {
      add_rank_files(reports, manifest);
      publish_folder(manifest, destination);
      return "";
    });
  }
  if (outcome.kind != Report::kWritten && !is_s3(destination.parent)) {
    std::error_code ignored;  // The next launch also removes the folder.
    fs::remove_all(partial_folder(destination.parent, manifest.step), ignored);
  }
  store.post(key, outcome.to_post());
  return outcome;
}

void Saver::publish_folder(Manifest& manifest, const Destination& destination) const {
  const fs::path partial = partial_folder(destination.parent, manifest.step),
                 folder = step_folder(destination.parent, manifest.step);
  for (const auto& [name, contents] : model_.files) {
    remote::write_file(partial / name, contents);
    manifest.model_files[name] = checksum(contents);
  }
  for (const auto& [name, file] : model_.derived_files) {
    remote::write_file(partial / name, file.text);
    manifest.derived_files[name] = {file.key, checksum(file.text)};
  }
  manifest.weights_stem = model_.weights_stem();
  if (destination.before_publishing) destination.before_publishing();
  write_manifest(partial, manifest);
  if (is_s3(folder)) return delete_unfinished(destination.parent);
  // The step may have been saved before, with only its weights.
  const bool replaces = fs::exists(folder);
  const fs::path replaced = replaces ? rename_with_suffix(folder, kPruned) : fs::path();
  publish(partial, folder);
  if (replaces) delete_folder(replaced);
}

void Saver::then(std::function<void()> work) {
  writing_ = std::async(std::launch::async,
                        [earlier = std::move(writing_), work = std::move(work)]() mutable {
                          if (earlier.valid()) earlier.get();
                          work();
                        });
}

bool Saver::is_writing() const {
  return writing_.valid() &&
         writing_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

void Saver::wait() {
  if (writing_.valid()) writing_.get();
}

}  // namespace runtime
