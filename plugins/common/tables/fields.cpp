#include "tables/fields.h"

#include <algorithm>

#include <nlohmann/json.hpp>

#include <runtime/kit/files/json_depth.hpp>

namespace tables {
namespace {

using nlohmann::json;

void check_field(const Field& field, const rt::files::Path& path, int depth) {
  if (depth > rt::files::JsonDepth::kMaxDepth)
    rt::files::JsonDepth().refuse(path.string() + ": its schema");
  const bool is_map = field.type == Field::Type::kMap;
  if ((is_map || field.type == Field::Type::kList) &&
      (field.children.size() != 1 || !field.children[0].is_repeated ||
       (is_map && field.children[0].type != Field::Type::kStruct))) {
    rt::refuse(path.string(), ": \"", field.name, "\" is marked as a list or a map, but does not ",
               "consist of one repeated field; write the file again with pyarrow");
  }
  for (const Field& child : field.children) check_field(child, path, depth + 1);
}

void collect_names(const Field& field, const json& feature,
                   std::map<int, std::vector<std::string>>& names) {
  // A list's feature is [ELEMENT] or {"feature": ELEMENT}, and Sequence may wrap a struct of lists.
  if (feature.is_array() && !feature.empty()) return collect_names(field, feature[0], names);
  if (feature.contains("feature") && feature.contains("_type") && feature["_type"].is_string())
    return collect_names(field, feature["feature"], names);
  if (field.type == Field::Type::kList) {
    const Field& repeated = field.children[0];
    return collect_names(wraps_element(field) ? repeated.children[0] : repeated, feature, names);
  }
  if (field.type == Field::Type::kNumber && feature.contains("names") &&
      feature.value("_type", "") == "ClassLabel")
    names[field.first_column] = feature["names"];
  for (const Field& child : field.children) {
    if (feature.contains(child.name)) collect_names(child, feature[child.name], names);
  }
}

}  // namespace

bool wraps_element(const Field& list) {
  const Field& repeated = list.children[0];
  return repeated.children.size() == 1 && !repeated.children[0].is_repeated &&
         repeated.name != "array" && repeated.name != list.name + "_tuple";
}

bool is_file_struct(const Field& field) {
  // A writer that infers types gives a field the null type if it is null in every row.
  const auto has = [&](const char* name, Field::Type type) {
    return std::ranges::any_of(field.children, [&](const Field& child) {
      return child.name == name && !child.is_repeated &&
             (child.type == type || child.type == Field::Type::kOther);
    });
  };
  return has("bytes", Field::Type::kBinary) &&
         field.children.size() == (has("path", Field::Type::kText) ? 2 : 1);
}

bool has_binary_leaf(const Field& field) {
  return field.type == Field::Type::kBinary || std::ranges::any_of(field.children, has_binary_leaf);
}

void check_schema(const ParquetFile& file, const rt::files::Path& path) {
  check_field(file.schema, path, 0);
}

std::map<int, std::vector<std::string>> class_names(const ParquetFile& file,
                                                    const rt::files::Path& path) {
  std::map<int, std::vector<std::string>> names;
  if (file.hugging_face_metadata.empty()) return names;
  const std::string name = path.string() + ": its \"huggingface\" metadata";
  try {
    const json metadata =
        json::parse(rt::files::check_json_depth(file.hugging_face_metadata, name));
    collect_names(file.schema, metadata.value("/info/features"_json_pointer, json()), names);
  } catch (const json::exception& error) {
    rt::refuse(name, " is invalid: ", error.what(), "; write the file again");
  }
  return names;
}

}  // namespace tables
