#include "keys/shapes.h"

#include <nlohmann/json.hpp>

#include <runtime/archive.hpp>
#include <runtime/kit/files.hpp>

namespace keys {

Shapes stored_shapes(const std::filesystem::path& source) {
  using nlohmann::json;
  Shapes shapes;
  try {
    if (const auto path = source / "manifest.json"; exists(path)) {
      const json manifest = json::parse(rt::files::read_json(path), nullptr, false);
      if (manifest.contains("rank_files")) {
        for (const json& parameter : manifest.at("parameters"))
          parameter.at("shape").get_to(shapes[parameter.at("name").get<std::string>()]);
        return shapes;
      }
    }
    const rt::Archive archive(source);
    for (const auto& [name, layout] : archive.entries())
      shapes[std::string(name)] = {layout.shape, layout.shape + layout.ndim};
  } catch (const std::exception&) {
    return {};
  }
  return shapes;
}

}  // namespace keys
