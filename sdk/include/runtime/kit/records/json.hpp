#pragma once

#include <nlohmann/json.hpp>

#include <runtime/kit/files.hpp>

namespace rt::records {

constexpr int64_t kMaxRecordBytes = 1 << 26;

// Serializes a record for a Store. Unlike JSON, MessagePack accepts strings that are not UTF-8.
inline std::string to_msgpack(const nlohmann::json& value) {
  std::string bytes;
  nlohmann::json::to_msgpack(value, bytes);
  return bytes;
}

using VisitJson = std::function<void(const nlohmann::json& record, int64_t line)>;

// Visits each object of a JSON-lines file or of one JSON array, with the line on which it starts.
// Only one object is in memory at a time. Errors from `visit` get the file and line as a prefix.
void for_each_json(const files::Path& path, const VisitJson& visit);
// Like `for_each_json`, but objects keep the order of their keys. `fraction_read` follows the share
// of the file that has been read.
void for_each_ordered_json(
    const files::Path& path,
    const std::function<void(const nlohmann::ordered_json& record, int64_t line)>& visit,
    double* fraction_read = nullptr);

// Returns whether this is a .json file whose first record has one of these fields, unlike a config.
bool is_list_with(const files::Path& path, const std::vector<std::string>& fields);
// Like `is_list_with`, but also true for Parquet, Arrow and compressed JSON, which are not opened.
bool may_hold_records(const files::Path& path, const std::vector<std::string>& fields);

}  // namespace rt::records
