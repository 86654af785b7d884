#include "hf/selection.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/paths.h"
#include "base/text.h"
#include "formats/weight_files.h"

namespace runtime::hub {
namespace {

constexpr const char* kPipelineIndex = "model_index.json";
constexpr size_t kMaxPipelineIndexBytes = 1 << 20, kMaxNamesShown = 40;
// Python files are for a plugin that needs the repository's own code. The host never runs them.
constexpr std::array kSmallFiles{"*.json", "*.txt", "*.model",    "*.jinja", "*.yaml",
                                 "*.toml", "*.yml", "*.tiktoken", "*.py"};

// A shard index is downloaded only with its shards, since it would otherwise be mistaken for the
// weights.
bool is_small(const std::string& name) {
  const auto fits = [&](const char* pattern) { return matches(pattern, name); };
  return std::ranges::any_of(kSmallFiles, fits) && !matches("*.index.*json", name);
}

std::string shown(const std::vector<std::string>& names) {
  if (names.empty()) return "no files";
  const auto count = static_cast<ptrdiff_t>(std::min(names.size(), kMaxNamesShown));
  return fmt::format("{}{}", fmt::join(names.begin(), names.begin() + count, ", "),
                     count < std::ssize(names) ? ", ..." : "");
}

// In this class, a folder's path is empty or ends with a slash.
class Selection {
 public:
  Selection(const Listing& listing, Weights weights,
            const std::function<fs::path(const std::string&)>& local)
      : listing_(listing), wanted_(weights), local_(local) {}

  std::vector<std::string> of(const std::string& path) {
    const std::string folder = path.empty() ? "" : path + '/';
    if (listing_.contains(path)) {
      const std::string parent = path.substr(0, path.rfind('/') + 1);
      add_small_files(parent);
      if (wanted_ != Weights::kLeftOut) add_weights(parent, path.substr(parent.size()));
    } else if (files_under(folder).empty()) {
      refuse("it has no {}; it holds: {}", path.empty() ? "files" : path, shown(files_under("")));
    } else if (listing_.contains(folder + kPipelineIndex)) {
      add_pipeline(folder);
    } else {
      add_folder(folder, /*has_weights=*/true);
    }
    small_.insert(small_.end(), weights_.begin(), weights_.end());
    return small_;
  }

 private:
  // Returns the paths of all files under `folder`, relative to it.
  std::vector<std::string> files_under(const std::string& folder) const {
    std::vector<std::string> names;
    for (auto file = listing_.lower_bound(folder);
         file != listing_.end() && file->first.starts_with(folder); ++file) {
      names.push_back(file->first.substr(folder.size()));
    }
    return names;
  }

  std::vector<std::string> files_in(const std::string& folder) const {
    std::vector<std::string> names = files_under(folder);
    std::erase_if(names, [](const auto& name) { return name.find('/') != std::string::npos; });
    return names;
  }

  void add_small_files(const std::string& folder) {
    for (const std::string& name : files_in(folder)) {
      if (is_small(name)) small_.push_back(folder + name);
    }
  }

  void add_weights(const std::string& folder, const std::string& name) {
    if (!is_small(name)) weights_.push_back(folder + name);
    if (!is_index(name)) return;
    for (const std::string& shard : shard_names(local_(folder + name))) {
      if (!listing_.contains(folder + shard))
        refuse("it lacks {}, which {} lists", folder + shard, name);
      weights_.push_back(folder + shard);
    }
  }

  void add_folder(const std::string& folder, bool has_weights) {
    add_small_files(folder);
    const std::vector<std::string> names = files_in(folder);
    if (!has_weights || wanted_ == Weights::kLeftOut) return;
    const std::optional<std::string> chosen = choose_weights(names);
    if (!chosen) {
      refuse(
          "{} has no unique weights: expected one .safetensors or PyTorch file, or shards with one "
          "index. Choose a folder or file with ORG/NAME/PATH. It holds: {}",
          folder.empty() ? "it" : "its " + folder, shown(files_under(folder)));
    }
    add_weights(folder, *chosen);
  }

  // A pipeline's components are the keys that name a library and a class. Weights in the top folder
  // are duplicates.
  void add_pipeline(const std::string& folder) {
    add_small_files(folder);
    const auto index =
        nlohmann::json::parse(read_file(local_(folder + kPipelineIndex), kMaxPipelineIndexBytes),
                              nullptr, /*allow_exceptions=*/false);
    if (!index.is_object()) refuse("its {} is not a JSON object", folder + kPipelineIndex);
    for (const auto& [name, value] : index.items()) {
      if (!value.is_array() || value.size() != 2 || !value[1].is_string()) continue;
      const std::string part = folder + name + '/';
      if (!stays_inside(name) || files_in(part).empty())
        refuse("it lacks the folder {:?}, which {} lists", name, kPipelineIndex);
      add_folder(part, /*has_weights=*/listing_.contains(part + "config.json"));
    }
  }

  const Listing& listing_;
  Weights wanted_;
  const std::function<fs::path(const std::string&)>& local_;
  std::vector<std::string> small_, weights_;
};

}  // namespace

std::vector<std::string> select_files(const Listing& listing, const std::string& path,
                                      Weights weights,
                                      const std::function<fs::path(const std::string&)>& local) {
  return Selection(listing, weights, local).of(path);
}

}  // namespace runtime::hub
