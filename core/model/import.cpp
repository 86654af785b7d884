#include <spdlog/spdlog.h>

#include "abi/boundary.h"
#include "abi/tensor.h"
#include "checkpoint/checkpoint.h"
#include "checkpoint/folders.h"
#include "model/weights.h"

namespace runtime {
namespace {

constexpr size_t kListedPerKind = 40;

// The published weights, as the model's import extension presents them if it has one.
class PublishedWeights {
 public:
  PublishedWeights(const Model& model, const fs::path& path) : model_(model), archive_(path) {
    const void* extension = model.instance().plugin().extension(RT_IMPORT_EXTENSION);
    if (extension != nullptr) import_ = widen(static_cast<const rt_import_extension*>(extension));
  }

  // Gives what is wrong with the stored tensor, if anything; nothing at all if there is none.
  std::optional<std::string> load(const Parameter& parameter) {
    const Shape shape = shape_of(parameter.declaration);
    const at::Tensor stored = read(parameter.index);
    if (!stored.defined()) return std::nullopt;
    if (stored.sizes() != shape || !stored.is_floating_point()) {
      return fmt::format("{}{}", stored.is_floating_point() ? "" : "integers of ",
                         stored.sizes().vec());
    }
    for (const Piece& piece : parameter.pieces) {
      parameter.view(parameter.master, piece).copy_(slice(stored, Box::whole(shape), piece.box));
    }
    return "";
  }

  // Undefined if the parameter is missing, and so is what it starts as a copy of.
  at::Tensor read(int32_t index) {
    const rt_parameter& declared = model_.blueprint().parameters[index];
    at::Tensor stored;
    if (import_.read == nullptr) {
      stored = archive_.read(declared.name);
    } else {
      rt_tensor* handle = nullptr;
      const PluginInstance& plugin = model_.instance();
      plugin.plugin().check(import_.read(plugin.self(), &archive_, index, &handle), "the import",
                            declared.name);
      stored = take(handle);
    }
    return stored.defined() || declared.init != RT_INIT_COPY ? stored : read(declared.source);
  }

  std::vector<std::string> unread() const {
    std::vector<std::string> names = archive_.unread();
    std::erase_if(names, [&](const std::string& name) {
      return import_.ignores != nullptr &&
             import_.ignores(model_.instance().self(), name.c_str()) != 0;
    });
    return names;
  }

 private:
  const Model& model_;
  Archive archive_;
  rt_import_extension import_{};
};

// The same for one of our own checkpoints, which carries the parameters' own names.
class SavedWeights {
 public:
  explicit SavedWeights(const fs::path& path) : checkpoint_(path) {
    for (const StoredParameter& stored : checkpoint_.manifest().parameters)
      unread_[stored.name] = stored.shape;
  }

  std::optional<std::string> load(const Parameter& parameter) {
    const auto stored = unread_.extract(parameter.name);
    if (stored.empty()) return std::nullopt;
    if (stored.mapped() != shape_of(parameter.declaration))
      return fmt::format("{}", stored.mapped());
    checkpoint_.load({kWeightRole, &parameter, parameter.master});
    return "";
  }

  std::vector<std::string> unread() const {
    std::vector<std::string> names;
    for (const auto& [name, shape] : unread_) names.push_back(name);
    return names;
  }

 private:
  Checkpoint checkpoint_;
  std::map<std::string, Shape> unread_;
};

std::string listing(const char* kind, const std::vector<std::string>& items) {
  if (items.empty()) return "";
  const size_t shown = std::min(items.size(), kListedPerKind);
  return fmt::format(
      "\n  {} {}:\n    {}{}", items.size(), kind,
      fmt::join(std::span(items).first(shown), "\n    "),
      shown < items.size() ? fmt::format("\n    and {} more", items.size() - shown) : "");
}

// Initialises what does not fit, unless that is an error anyway, and lists it.
template <typename Weights>
std::string load_fitting(Weights weights, const Model& model, Parameters& parameters,
                         RandomKey key) {
  std::vector<std::string> missing, misshapen;
  for (Parameter& parameter : parameters) {
    const std::optional<std::string> got = weights.load(parameter);
    if (got == "") continue;
    if (got) {
      misshapen.push_back(fmt::format("{}: got {}, expected {}", parameter.name, *got,
                                      shape_of(parameter.declaration)));
    } else {
      missing.push_back(parameter.name);
    }
    if (!model.settings().get<bool>("strict")) initialise(model.blueprint(), parameter, key);
  }
  return listing("missing", missing) + listing("extra", weights.unread()) +
         listing("misshapen", misshapen);
}

}  // namespace

void load_starting_weights(const Model& model, Parameters& parameters, RandomKey key) {
  const std::optional<std::string> path = model.settings().find<std::string>("from");
  if (!path) {
    for (Parameter& parameter : parameters) initialise(model.blueprint(), parameter, key);
    return;
  }
  const std::string problems =
      is_checkpoint(*path) ? load_fitting(SavedWeights(*path), model, parameters, key)
                           : load_fitting(PublishedWeights(model, *path), model, parameters, key);
  if (problems.empty()) return;
  if (model.settings().get<bool>("strict")) {
    model.settings().refuse("from",
                            "the tensors in {} do not fit the model.{}\nFix the model's keys, or "
                            "set model.strict=false to initialise what is missing or misshapen "
                            "and skip what is extra.",
                            *path, problems);
  }
  spdlog::warn("{}: initialising what is missing or misshapen, and skipping what is extra:{}",
               *path, problems);
}

}  // namespace runtime
