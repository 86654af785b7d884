#pragma once

#include <nlohmann/json.hpp>

#include <runtime/kit/files.hpp>

namespace rt::records {

constexpr int64_t kMaxRecordBytes = 1 << 26;

// As MessagePack, for a Store. Unlike JSON, that takes text which is not UTF-8.
inline std::string to_msgpack(const nlohmann::json& value) {
  std::string bytes;
  nlohmann::json::to_msgpack(value, bytes);
  return bytes;
}

using VisitJson = std::function<void(const nlohmann::json& record, int64_t line)>;

// Visits the objects of a file that has one a line or one array of them, with the line on which
// each starts. Only one is in memory at a time. What `visit` refuses is laid at that file and line.
void for_each_json(const files::Path& path, const VisitJson& visit);

// Whether it is a .json file whose first record has one of these fields, unlike a file of settings.
bool is_list_with(const files::Path& path, const std::vector<std::string>& fields);
// The same, or a table or a compressed list, which cannot be looked into.
bool may_hold_records(const files::Path& path, const std::vector<std::string>& fields);

}  // namespace rt::records
