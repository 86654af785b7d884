#include <spdlog/spdlog.h>

#include <ranges>

#include "checkpoint/checkpoint.h"
#include "checkpoint/weights.h"
#include "formats/weight_files.h"
#include "model/lora_names.h"
#include "plugin/boundary.h"
#include "plugin/tensor_handle.h"

namespace runtime {
namespace {

constexpr size_t kListedPerKind = 40;

// Says whether the files have a tensor for a parameter, and whether it fits.
struct Fit {
  bool is_stored = false;
  std::string wrong{};  // Describes the tensor if its shape or dtype is wrong.
};

rt_import_extension import_extension_of(const Model& model) {
  const void* extension = model.instance().plugin().extension(RT_IMPORT_EXTENSION);
  return extension != nullptr ? widen(static_cast<const rt_import_extension*>(extension))
                              : rt_import_extension{};
}

std::vector<std::string> without_ignored(std::vector<std::string> names, const Model& model) {
  const auto ignores = import_extension_of(model).ignores;
  std::erase_if(names, [&](const std::string& name) {
    int32_t is_ignored = 0;
    if (ignores != nullptr)
      model.instance().call("the import", name.c_str(), ignores, name.c_str(), &is_ignored);
    return is_ignored != 0;
  });
  return names;
}

std::string misfit(const at::Tensor& stored, const Shape& shape) {
  if (stored.sizes() == shape && stored.is_floating_point()) return "";
  return fmt::format("{}{}", stored.is_floating_point() ? "" : "integers of ",
                     stored.sizes().vec());
}

// Copies the part of `stored`, which holds the box `held`, that this rank has of `target`.
void copy_into(const Parameter* target, const at::Tensor& stored, const Box& held) {
  if (target == nullptr) return;
  for (const Piece& piece : target->pieces) {
    if (const std::optional<Box> common = intersect(piece.box, held))
      slice(target->view(target->master, piece), piece.box, *common)
          .copy_(slice(stored, held, *common));
  }
}

// Reads published weights, through the model's import extension if it has one.
class PublishedWeights {
 public:
  PublishedWeights(const Model& model, const fs::path& path)
      : model_(model), archive_(path), import_(import_extension_of(model)) {}

  // Copies the tensor stored for `parameter` into `target`, if it fits and `target` is not null.
  Fit load(int32_t parameter, const Parameter* target) {
    return read(parameter, std::bind_front(copy_into, target));
  }

  // Returns an undefined tensor unless the stored one fits.
  at::Tensor read_whole(int32_t parameter) {
    const Shape shape = shape_of(model_.blueprint().parameters[parameter]);
    at::Tensor whole;
    const Fit fit = read(parameter, [&](const at::Tensor& stored, const Box& held) {
      if (!whole.defined())
        whole = held.shape == shape ? stored : stored.new_empty(shape, at::kFloat);
      if (held.shape != shape) slice(whole, Box::whole(shape), held).copy_(stored);
    });
    return fit.is_stored && fit.wrong.empty() ? whole : at::Tensor();
  }

  std::vector<std::string> unread() const { return without_ignored(archive_.unread(), model_); }

 private:
  using Use = std::function<void(const at::Tensor& stored, const Box& held)>;

  // Passes the stored tensor to `use`, whole or one matrix at a time, as far as it fits.
  Fit read(int32_t parameter, const Use& use) {
    const rt_parameter& declared = model_.blueprint().as_published(parameter);
    const Shape shape = shape_of(declared);
    const at::Tensor stored = read_through(import_.read, declared.name, parameter);
    if (!stored.defined()) return is_unstacked(declared) ? read_parts(parameter, use) : Fit();
    const Fit fit{true, misfit(stored, shape)};
    if (fit.wrong.empty()) use(stored, Box::whole(shape));
    return fit;
  }

  Fit read_parts(int32_t parameter, const Use& use) {
    const rt_parameter& declared = model_.blueprint().as_published(parameter);
    const Shape shape = part_shape(shape_of(declared), declared.export_name_count);
    const int64_t per_expert = declared.export_name_count / declared.shape[0];
    Fit fit;
    for (int32_t part = 0; part < declared.export_name_count; ++part) {
      const char* name = declared.export_names[part];
      const at::Tensor stored = read_through(import_.read_part, name, parameter, part);
      fit.is_stored |= stored.defined();
      const std::string wrong = stored.defined() ? misfit(stored, shape) : "nothing";
      if (!fit.wrong.empty()) continue;
      if (!wrong.empty()) {
        fit.wrong = fmt::format("{} for its part {} of {}", wrong, name, shape);
        continue;
      }
      use(stored.unsqueeze(0),
          {{part / per_expert, part % per_expert * shape[0], 0}, {1, shape[0], shape[1]}});
    }
    return fit;
  }

  // Calls a function of the import extension, or reads `name` if the model has no such function.
  template <typename Function, typename... Numbers>
  at::Tensor read_through(Function function, const char* name, Numbers... numbers) {
    if (function == nullptr) return archive_.read(name);
    rt_tensor* handle = nullptr;
    model_.instance().call("the import", name, function, &archive_, numbers..., &handle);
    return take(handle);
  }

  const Model& model_;
  Archive archive_;
  rt_import_extension import_;
};

// Reads weights from a checkpoint, which stores them under the parameters' names.
class SavedWeights {
 public:
  SavedWeights(const Model& model, const fs::path& path)
      : owner_(model),
        model_(model.blueprint()),
        checkpoint_(path),
        stored_(checkpoint_.weight_shapes()) {}

  Fit load(int32_t parameter, const Parameter* target) {
    const auto stored = stored_.find(model_.parameters[parameter].name);
    if (stored == stored_.end()) return {};
    if (stored->second != shape_of(model_.parameters[parameter]))
      return {true, fmt::format("{}", stored->second)};
    if (target != nullptr) checkpoint_.load({kWeightRole, target, target->master}, stored->first);
    return {true};
  }

  // A checkpoint covers the whole model, so tensors that another source supplies are not extra.
  std::vector<std::string> unread() const {
    std::map<std::string, Shape> rest = stored_;
    for (const rt_parameter& parameter : model_.parameters) rest.erase(parameter.name);
    const auto names = std::views::keys(rest);
    return without_ignored({names.begin(), names.end()}, owner_);
  }

 private:
  const Model& owner_;
  const Blueprint& model_;
  Checkpoint checkpoint_;
  std::map<std::string, Shape> stored_;
};

// Reads the file of model.adapter_from, whose tensors the model has matched with its parameters.
class AdapterWeights {
 public:
  AdapterWeights(const Model& model, const fs::path& path) : model_(model), archive_(path) {}

  Fit load(int32_t parameter, const Parameter* target) {
    const auto names = model_.lora().stored_names.find(parameter);
    if (names == model_.lora().stored_names.end()) return {};
    const rt_parameter& declared = model_.blueprint().parameters[parameter];
    const at::Tensor stored = archive_.read(names->second.front());
    if (names->second.size() > 1 && !stored.equal(archive_.read(names->second.back()))) {
      refuse(
          "{}: {} differ, but the model ties them; merge the adapter with PEFT, and start from "
          "that model",
          archive_.first_file().string(), fmt::join(names->second, " and "));
    }
    const at::Tensor values = in_own_layout(stored, declared);
    const Fit fit{true, misfit(values, shape_of(declared))};
    if (fit.wrong.empty()) copy_into(target, values, Box::whole(shape_of(declared)));
    return fit;
  }

  static std::vector<std::string> unread() { return {}; }

 private:
  // PEFT holds the experts' lora_A as [experts * rank, in], and lora_B as [out, rank * experts].
  static at::Tensor in_own_layout(const at::Tensor& stored, const rt_parameter& declared) {
    const Shape shape = shape_of(declared);
    if (stored.dim() != 2) return stored;
    if (is_transposed(declared)) return stored.t();
    if (!has_experts(declared) || stored.numel() != element_count(shape)) return stored;
    return std::string_view(declared.name).ends_with(kDownSuffix)
               ? stored.reshape(shape)
               : stored.reshape({shape[1], shape[2], shape[0]}).permute({2, 0, 1});
  }

  const Model& model_;
  Archive archive_;
};

// Calls `use` with the reader that fits the source.
template <typename Use>
auto with_weights_of(const Model& model, const WeightSource& source, const Use& use) {
  const std::string& path = source.path.value();
  if (is_checkpoint(path)) return use(SavedWeights(model, path));
  return source.name == kAdapterSource && model.has_adapters() ? use(AdapterWeights(model, path))
                                                               : use(PublishedWeights(model, path));
}

std::string listing(const char* kind, const std::vector<std::string>& items) {
  if (items.empty()) return "";
  const size_t shown = std::min(items.size(), kListedPerKind);
  return fmt::format(
      "\n  {} {}:\n    {}{}", items.size(), kind,
      fmt::join(std::span(items).first(shown), "\n    "),
      shown < items.size() ? fmt::format("\n    and {} more", items.size() - shown) : "");
}

// Returns the parameter that this one is loaded from: itself, or the one that it starts as a copy
// of.
int32_t origin_of(const Blueprint& model, int32_t parameter) {
  while (!model.source_of(parameter).path && model.parameters[parameter].init == RT_INIT_COPY)
    parameter = model.parameters[parameter].original;
  return parameter;
}

// If the files lack a parameter that starts as a copy, this loads its original.
template <typename Weights>
Fit load_or_copy(Weights& weights, const Blueprint& model, int32_t parameter,
                 const Parameter* target) {
  int32_t origin = origin_of(model, parameter);
  Fit fit = weights.load(origin, target);
  while (!fit.is_stored && model.parameters[origin].init == RT_INIT_COPY)
    fit = weights.load(origin = model.parameters[origin].original, target);
  return fit;
}

template <typename Weights>
void drop_fitting(Weights& weights, const Blueprint& model, std::vector<int32_t>& parameters) {
  std::erase_if(parameters, [&](int32_t parameter) {
    const Fit fit = load_or_copy(weights, model, parameter, nullptr);
    return fit.is_stored && fit.wrong.empty();
  });
}

// Loads the targets, and lists the mismatches. Without model.strict, it initialises those.
template <typename Weights>
std::string load_and_list_mismatches(Weights& weights, const Model& model,
                                     const WeightSource& source,
                                     const std::vector<Parameter*>& targets, RandomKey key) {
  const Blueprint& declared = model.blueprint();
  std::vector<std::string> missing, misshapen;
  for (Parameter* target : targets) {
    const bool is_listed = origin_of(declared, target->index) == target->index;
    const Fit fit = load_or_copy(weights, declared, target->index, target);
    if (fit.is_stored && fit.wrong.empty()) continue;
    if (is_listed && fit.is_stored) {
      misshapen.push_back(fmt::format("{}: got {}, expected {}", target->name, fit.wrong,
                                      shape_of(target->declaration)));
    } else if (is_listed) {
      missing.push_back(target->name);
    }
    if (!model.host_settings().strict) initialise(declared, *target, key);
  }
  // Tensors that an adapter replaces are not extra.
  for (const int32_t replaced : declared.moved_from(source)) weights.load(replaced, nullptr);
  return listing("missing", missing) + listing("extra", weights.unread()) +
         listing("misshapen", misshapen);
}

void load_source(const Model& model, const WeightSource& source,
                 const std::vector<Parameter*>& targets, RandomKey key) {
  const std::string& path = *source.path;
  const std::string problems = with_weights_of(model, source, [&](auto weights) {
    return load_and_list_mismatches(weights, model, source, targets, key);
  });
  if (problems.empty()) return;
  if (model.host_settings().strict) {
    model.settings().refuse(source.key,
                            "the tensors in {} do not fit the model.{}\nFix the model's keys, or "
                            "set model.strict=false to initialise what is missing or misshapen "
                            "and skip what is extra.",
                            path, problems);
  }
  spdlog::warn("{}: initialising what is missing or misshapen, and skipping what is extra:{}", path,
               problems);
}

}  // namespace

std::function<at::Tensor(int32_t)> published_reader(const Model& model) {
  const auto opened = std::make_shared<std::map<std::string, PublishedWeights>>();
  return [&model, opened](int32_t parameter) {
    const WeightSource& source = model.blueprint().source_of(parameter);
    const rt_parameter& declared = model.blueprint().parameters[parameter];
    at::Tensor stored = opened->try_emplace(source.name, model, source.path.value())
                            .first->second.read_whole(parameter);
    if (!stored.defined())
      model.settings().refuse(source.key, "{} lacks {} of the shape {}", *source.path,
                              declared.name, shape_of(declared));
    return stored;
  };
}

std::vector<int32_t> starting_untrained(const Model& model, const std::set<int32_t>& parameters) {
  const Blueprint& declared = model.blueprint();
  std::map<const WeightSource*, std::vector<int32_t>> by_source;
  for (const int32_t index : parameters) {
    if (starts_untrained(declared, index))
      by_source[&declared.source_of(origin_of(declared, index))].push_back(index);
  }
  std::vector<int32_t> random;
  for (auto& [source, chosen] : by_source) {
    if (source->path) {
      // Under model.strict, a missing tensor is an error during loading.
      if (model.host_settings().strict) continue;
      with_weights_of(model, *source,
                      [&](auto weights) { drop_fitting(weights, declared, chosen); });
    }
    random.insert(random.end(), chosen.begin(), chosen.end());
  }
  std::ranges::sort(random);
  return random;
}

void load_starting_weights(const Model& model, Parameters& parameters, RandomKey key,
                           const std::function<bool(const WeightSource&)>& is_wanted) {
  const Blueprint& declared = model.blueprint();
  std::map<const WeightSource*, std::vector<Parameter*>> targets;
  for (Parameter& parameter : parameters) {
    if (!is_wanted || is_wanted(declared.source_of(parameter.index)))
      targets[&declared.source_of(origin_of(declared, parameter.index))].push_back(&parameter);
  }
  for (const WeightSource& source : declared.sources) {
    if (!targets.contains(&source)) continue;
    if (source.path) {
      load_source(model, source, targets[&source], key);
      continue;
    }
    for (Parameter* target : targets[&source]) initialise(declared, *target, key);
  }
}

}  // namespace runtime
