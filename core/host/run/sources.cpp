#include "run/sources.h"

#include "checkpoint/weights.h"
#include "comm/store.h"

namespace runtime {
namespace {

constexpr size_t kMaxModelConfigBytes = 1 << 28;

uint64_t as_number(const std::string& hash) {
  return std::stoull(hash, nullptr, 16);
}

// The hash is a sum over tensors, so it does not depend on the ranks or on the file sharding.
std::string hash_of(const WeightSource& source, const World& world) {
  world.recorder->set_activity("the hashing of " + *source.path);
  Archive archive(*source.path);
  uint64_t sum = 0;
  for (size_t i = world.rank; i < archive.entries().size(); i += world.size) {
    const Archive::Entry& entry = archive.entries()[i];
    sum += as_number(checksum(fmt::format("{} {} {} {}", entry.name, entry.dtype, entry.shape,
                                          checksum(archive.read(entry.name)))));
  }
  if (world.size == 1) return fmt::format("{:016x}", sum);
  const Store& store = *world.store;
  const std::string subject = "the hash of " + source.name;
  const auto share_of = [&](int rank) { return fmt::format("{} on rank {}", subject, rank); };
  store.post(share_of(world.rank), fmt::format("{:x}", sum));
  store.barrier("the parts of " + subject);
  for (int rank = 1; world.rank == 0 && rank < world.size; ++rank)
    sum += as_number(store.await(share_of(rank), 0).value());
  return store.broadcast(subject, fmt::format("{:016x}", sum));
}

void check_sources(const Checkpoint& checkpoint, const Model& model, const StoredSources& now) {
  for (const auto& [name, then] : checkpoint.manifest().sources) {
    // A source that the model no longer declares is not needed.
    if (then.hash.empty() || !now.contains(name)) continue;
    const StoredSource& source = now.at(name);
    if (source.hash == then.hash) continue;
    model.settings().refuse(
        source.key,
        "{} was trained with the frozen {} in {} (hash {}), but {}; name those weights, or start "
        "a new run in another run.dir",
        checkpoint.folder().string(), name, then.path, then.hash,
        source.hash.empty() ? "this run does not load it frozen from published files"
                            : fmt::format("{} has the hash {}", source.path, source.hash));
  }
}

// A frozen parameter that no unit uses exists only for exports, and its source can supply it.
bool is_only_carried(const Blueprint& model, int32_t index) {
  const auto uses_it = [&](const rt_unit& unit) {
    return std::ranges::count(parameters_of(unit), index) > 0;
  };
  return (model.parameters[index].flags & RT_PARAMETER_FROZEN) != 0 &&
         model.source_of(index).path && std::ranges::none_of(model.units, uses_it);
}

void check_shapes(const Checkpoint& checkpoint, const Model& model) {
  std::map<std::string, std::pair<std::string, std::string>> shapes;  // stored, declared
  for (const auto& [name, shape] : checkpoint.weight_shapes())
    shapes[name].first = fmt::format("{}", shape);
  const auto& declared = model.blueprint().parameters;
  for (size_t i = 0; i < declared.size(); ++i) {
    if (shapes.contains(declared[i].name) ||
        !(model.is_referenced(i) || is_only_carried(model.blueprint(), static_cast<int32_t>(i))))
      shapes[declared[i].name].second = fmt::format("{}", shape_of(declared[i]));
  }
  for (const auto& [name, sides] : shapes) {
    if (sides.first == sides.second) continue;
    refuse(
        "{}: it belongs to another model: {} is {} there, and {} here; use the run's own "
        "config.toml, or another run.dir",
        checkpoint.folder().string(), name, sides.first.empty() ? "absent" : sides.first,
        sides.second.empty() ? "absent" : sides.second);
  }
}

}  // namespace

StoredSources hash_sources(const Model& model, const World& world) {
  const Blueprint& declared = model.blueprint();
  StoredSources stored;
  for (const WeightSource& source : declared.sources)
    stored[source.name] = {source.key, model.settings().portable_path(source.path.value_or(""))};
  for (int32_t index = 0; index < std::ssize(declared.parameters); ++index) {
    const WeightSource& source = declared.source_of(index);
    StoredSource& entry = stored[source.name];
    if ((declared.parameters[index].flags & RT_PARAMETER_PRIVATE) == 0) entry.is_exported = true;
    if (!model.is_referenced(index) || !entry.hash.empty()) continue;
    entry.hash = hash_of(source, world);
    const fs::path path = *source.path,
                   config = (fs::is_directory(path) ? path : path.parent_path()) / "config.json";
    if (fs::exists(config)) entry.config_hash = checksum(read_file(config, kMaxModelConfigBytes));
  }
  return stored;
}

void check_fits(const Checkpoint& checkpoint, const Model& model, const StoredSources& now) {
  check_sources(checkpoint, model, now);
  check_shapes(checkpoint, model);
}

void load_saved_weights(Checkpoint& checkpoint, const Model& model, const StoredSources& now,
                        Parameters& parameters, RandomKey key) {
  check_fits(checkpoint, model, now);
  const std::map<std::string, Shape> held = checkpoint.weight_shapes();
  std::set<std::string> needed;
  for (const Parameter& parameter : parameters) {
    if (!held.contains(parameter.name))
      needed.insert(model.blueprint().source_of(parameter.index).name);
  }
  load_starting_weights(model, parameters, key,
                        [&](const WeightSource& source) { return needed.contains(source.name); });
  for (const StateTensor& tensor : weight_state(parameters)) {
    if (held.contains(tensor.parameter->name)) checkpoint.load(tensor);
  }
}

}  // namespace runtime
