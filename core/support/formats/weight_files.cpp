#include "formats/weight_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/paths.h"
#include "base/text.h"
#include "remote/files.h"
#include "remote/objects.h"

namespace runtime {
namespace {

using nlohmann::json;

constexpr size_t kMaxIndexBytes = 100'000'000, kMaxUrlBytes = 4096;

}  // namespace

std::optional<std::string> choose_weights(const std::vector<std::string>& names) {
  // transformers, too, prefers the single file to shards and variants left beside it.
  for (const char* pattern :
       {"model.safetensors", "diffusion_pytorch_model.safetensors", "*.safetensors.index.json",
        "adapter_model.safetensors", "*.safetensors", "consolidated.pth", "*.bin.index.json",
        "*pytorch_model.bin", "adapter_model.bin", "pytorch_lora_weights.bin", "*.pt", "*.pth"}) {
    const auto fits = [&](const std::string& name) {
      return !name.starts_with('.') && matches(pattern, name);
    };
    const auto count = std::ranges::count_if(names, fits);
    if (count == 1) return *std::ranges::find_if(names, fits);
    if (count > 1) break;
  }
  return std::nullopt;
}

std::set<std::string> shard_names(const fs::path& index) {
  std::set<std::string> names;
  try {
    const json contents = json::parse(remote::read_file(index, kMaxIndexBytes));
    for (const json& shard : contents.at("weight_map")) names.insert(shard.get<std::string>());
  } catch (const json::exception& error) {
    refuse("{}: not an index of safetensors shards: {}", index.string(), error.what());
  }
  if (names.empty()) refuse("{}: its weight_map is empty, expected shards", index.string());
  for (const std::string& name : names) {
    if (!stays_inside(name) || name.find('/') != std::string::npos)
      refuse("{}: the shard {:?} is not in its folder", index.string(), name);
  }
  return names;
}

std::vector<fs::path> weight_files(const fs::path& path) {
  if (is_index(path)) {
    std::vector<fs::path> shards;
    for (const std::string& name : shard_names(path)) shards.push_back(path.parent_path() / name);
    return shards;
  }
  if (!(is_url(path) ? remote::status_of(path).is_folder : fs::is_directory(path))) return {path};
  std::vector<std::string> names = remote::names_in(path).value_or(std::vector<std::string>());
  for (std::string& name : names) {
    // An export that was killed may leave dangling symlinks.
    if (!is_url(path) && !fs::exists(path / name)) name += " (a broken link)";
  }
  if (const auto chosen = choose_weights(names)) return weight_files(path / *chosen);
  refuse(
      "{}: expected one .safetensors or PyTorch file, or shards with one index; give the path of "
      "the file to load. It holds: {}",
      path.string(), fmt::join(names, ", "));
}

bool is_rank_file(const std::string& name) {
  return matches("rank-*.safetensors", name);
}

fs::path folder_of_rank_files(const fs::path& checkpoint) {
  if (is_url(checkpoint) || !fs::exists(checkpoint / kOriginFile)) return checkpoint;
  return read_file(checkpoint / kOriginFile, kMaxUrlBytes);
}

bool is_checkpoint(const fs::path& folder) {
  const auto marks_one = [](const std::string& name) {
    return name == kOriginFile || matches("rank-00000*.safetensors", name);
  };
  return remote::is_file(folder / kManifestFile) &&
         std::ranges::any_of(remote::names_in(folder).value_or(std::vector<std::string>()),
                             marks_one);
}

}  // namespace runtime
