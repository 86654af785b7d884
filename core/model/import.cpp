#include <spdlog/spdlog.h>

#include "abi/boundary.h"
#include "abi/tensor.h"
#include "checkpoint/safetensors.h"
#include "model/weights.h"

namespace runtime {
namespace {

constexpr size_t kListedPerKind = 40;

// The stored weights, as the model's import extension presents them if it has one.
class StoredWeights {
 public:
  StoredWeights(const Model& model, const fs::path& path) : model_(model), archive_(path) {
    const void* extension = model.instance().extension(RT_IMPORT_EXTENSION);
    if (extension != nullptr) import_ = widen(static_cast<const rt_import_extension*>(extension));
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

std::string listing(const char* kind, const std::vector<std::string>& items) {
  if (items.empty()) return "";
  const size_t shown = std::min(items.size(), kListedPerKind);
  return fmt::format(
      "\n  {} {}:\n    {}{}", items.size(), kind,
      fmt::join(std::span(items).first(shown), "\n    "),
      shown < items.size() ? fmt::format("\n    and {} more", items.size() - shown) : "");
}

}  // namespace

void load_starting_weights(const Model& model, Parameters& parameters, RandomKey key) {
  const std::optional<std::string> path = model.settings().find<std::string>("from");
  if (!path) {
    for (Parameter& parameter : parameters) initialise(model.blueprint(), parameter, key);
    return;
  }
  const bool strict = model.settings().get<bool>("strict");
  StoredWeights weights(model, *path);
  std::vector<std::string> missing, misshapen;
  for (int32_t index = 0; index < std::ssize(parameters); ++index) {
    Parameter& parameter = parameters[index];
    const Shape shape = shape_of(parameter.declaration);
    const at::Tensor stored = weights.read(index);
    if (stored.defined() && stored.sizes() == shape && stored.is_floating_point()) {
      for (const Piece& piece : parameter.pieces) {
        parameter.view(parameter.master, piece).copy_(slice(stored, Box::whole(shape), piece.box));
      }
      continue;
    }
    if (stored.defined()) {
      misshapen.push_back(fmt::format("{}: got {}{}, expected {}", parameter.name,
                                      stored.is_floating_point() ? "" : "integers of ",
                                      stored.sizes().vec(), shape));
    } else {
      missing.push_back(parameter.name);
    }
    if (!strict) initialise(model.blueprint(), parameter, key);
  }

  const std::string problems = listing("missing", missing) + listing("extra", weights.unread()) +
                               listing("misshapen", misshapen);
  if (problems.empty()) return;
  if (strict) {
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
