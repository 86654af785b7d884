#include "event_file.h"

#include <unistd.h>

#include <bit>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <chrono>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>
#include <optional>
#include <utility>

namespace tensorboard {
namespace {

// Field numbers, from TensorBoard's event.proto and summary.proto.
constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;  // Event
constexpr int kStatus = 1, kStatusStart = 1;                                       // SessionLog
constexpr int kValue = 1;                                                          // Summary
constexpr int kTag = 1, kSimpleValue = 2, kImage = 4, kTensor = 8, kMetadata = 9;  // Summary.Value
constexpr int kHeight = 1, kWidth = 2, kEncodedImage = 4;                          // Summary.Image
constexpr int kPluginData = 1, kPluginName = 1, kContent = 2;  // SummaryMetadata
constexpr int kDtype = 1, kFloat = 1, kString = 7, kShape = 2, kDimension = 2,
              kStrings = 8;  // TensorProto
// These are from the hparams plugin's plugin_data.proto, and from struct.proto.
constexpr int kSessionStartInfo = 3, kHparams = 1, kStartTime = 5, kMapKey = 1, kMapValue = 2;
constexpr int kNumberValue = 2, kStringValue = 3, kBoolValue = 4;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

constexpr const char* kHyperparametersTag = "_hparams_/session_start_info";
constexpr std::string_view kPngSignature = "\x89PNG\r\n\x1a\n";
constexpr size_t kPngWidthAt = 16, kPngHeightAt = 20, kPngHeaderBytes = 24;
constexpr size_t kRecordHeaderBytes = 12, kRecordFooterBytes = 4;
constexpr size_t kStepAt = 10;  // in our events: after the wall time, and the step's key

template <typename T>
std::string little_endian(T number) {
  boost::endian::native_to_little_inplace(number);
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

const unsigned char* bytes_of(const std::string& text) {
  return reinterpret_cast<const unsigned char*>(text.data());
}

std::string varint(uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string key(int field, WireType type) {
  return varint(field << 3 | type);
}

std::string integer_field(int field, uint64_t number) {
  return key(field, kVarint) + varint(number);
}

std::string real_field(int field, double number) {
  return key(field, kFixed64) + little_endian(std::bit_cast<uint64_t>(number));
}

double seconds_now() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

// A protocol buffer whose string is not UTF-8 cannot be parsed, and a path may be any bytes.
std::string as_utf8(const char* bytes) {
  using nlohmann::json;
  return json::parse(json(bytes).dump(-1, ' ', false, json::error_handler_t::replace));
}

std::string bytes_field(int field, const std::string& bytes) {
  return key(field, kBytes) + varint(bytes.size()) + bytes;
}

// Returns the bytes, and their CRC-32C under the format's mask.
std::string checked(const std::string& bytes) {
  boost::crc_optimal<32, 0x1EDC6F41, 0xFFFFFFFF, 0xFFFFFFFF, true, true> crc;
  crc.process_bytes(bytes.data(), bytes.size());
  return bytes + little_endian(std::rotr(static_cast<uint32_t>(crc.checksum()), 15) + 0xA282EAD8U);
}

// Returns the next `count` bytes if they are complete and match the checksum that follows them.
std::optional<std::string> read_checked(std::ifstream& file, size_t count) {
  std::string stored(count + kRecordFooterBytes, '\0');
  if (!file.read(stored.data(), std::ssize(stored))) return std::nullopt;
  const std::string bytes = stored.substr(0, count);
  return checked(bytes) == stored ? std::optional(bytes) : std::nullopt;
}

}  // namespace

EventFile::EventFile(const fs::path& path)
    : path_(path), file_(std::fopen(path.c_str(), "wbe"), std::fclose) {
  check(file_ != nullptr);
  add(0, bytes_field(kFileVersion, "brain.Event:2"));
}

void EventFile::restart_at(int64_t step) {
  add(step, bytes_field(kSessionLog, integer_field(kStatus, kStatusStart)));
}

void EventFile::add_scalars(int64_t step, std::span<const rt_named_value> values) {
  std::string summary;
  for (const auto& [tag, value] : values) {
    summary +=
        bytes_field(kValue, bytes_field(kTag, tag) + key(kSimpleValue, kFixed32) +
                                little_endian(std::bit_cast<uint32_t>(static_cast<float>(value))));
  }
  add(step, bytes_field(kSummary, summary));
}

void EventFile::add_hyperparameters(std::span<const rt_setting> settings) {
  std::string session;
  for (const auto& [name, text, number, kind] : settings) {
    const std::string value = kind == RT_VALUE_BOOL ? integer_field(kBoolValue, number != 0 ? 1 : 0)
                              : kind == RT_VALUE_INT || kind == RT_VALUE_FLOAT
                                  ? real_field(kNumberValue, number)
                                  : bytes_field(kStringValue, as_utf8(text));
    session +=
        bytes_field(kHparams, bytes_field(kMapKey, as_utf8(name)) + bytes_field(kMapValue, value));
  }
  session += real_field(kStartTime, seconds_now());
  const std::string plugin = bytes_field(kPluginName, "hparams") +
                             bytes_field(kContent, bytes_field(kSessionStartInfo, session));
  const std::string no_floats =
      integer_field(kDtype, kFloat) + bytes_field(kShape, bytes_field(kDimension, ""));
  add(0,
      bytes_field(kSummary,
                  bytes_field(kValue, bytes_field(kTag, kHyperparametersTag) +
                                          bytes_field(kMetadata, bytes_field(kPluginData, plugin)) +
                                          bytes_field(kTensor, no_floats))));
}

void EventFile::add_image(int64_t step, const std::string& tag, const std::string& png) {
  const std::string image =
      integer_field(kHeight, boost::endian::load_big_u32(bytes_of(png) + kPngHeightAt)) +
      integer_field(kWidth, boost::endian::load_big_u32(bytes_of(png) + kPngWidthAt)) +
      bytes_field(kEncodedImage, png);
  add(step, bytes_field(kSummary,
                        bytes_field(kValue, bytes_field(kTag, tag) + bytes_field(kImage, image))));
}

void EventFile::add_text(int64_t step, const std::string& tag, const std::string& text) {
  // In Markdown, indented lines are verbatim.
  std::string indented = "    ";
  for (const char byte : as_utf8(text.c_str()))
    indented += byte == '\n' || byte == '\r' ? "\n    " : std::string(1, byte);
  const std::string tensor =
      integer_field(kDtype, kString) + bytes_field(kShape, "") + bytes_field(kStrings, indented);
  const std::string metadata = bytes_field(kPluginData, bytes_field(kPluginName, "text"));
  add(step, bytes_field(kSummary, bytes_field(kValue, bytes_field(kTag, tag) +
                                                          bytes_field(kMetadata, metadata) +
                                                          bytes_field(kTensor, tensor))));
}

void EventFile::add(int64_t step, const std::string& contents) {
  const std::string event =
      real_field(kWallTime, seconds_now()) + integer_field(kStep, step) + contents;
  const std::string record = checked(little_endian<uint64_t>(event.size())) + checked(event);
  check(std::fwrite(record.data(), record.size(), 1, file_.get()) == 1 &&
        std::fflush(file_.get()) == 0);
}

void EventFile::sync() {
  check(fsync(fileno(file_.get())) == 0);
}

void EventFile::check(bool succeeded) const {
  if (!succeeded) rt::fail(path_.string(), ": cannot write it: ", std::strerror(errno));
}

bool EventFile::truncate_after(const fs::path& path, int64_t step) {
  const uintmax_t size = fs::file_size(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) throw fs::filesystem_error("cannot read", path, {errno, std::generic_category()});
  uintmax_t kept = 0;
  bool has_values = false;
  while (const auto header = read_checked(file, sizeof(uint64_t))) {
    const uint64_t length = boost::endian::load_little_u64(bytes_of(*header));
    const auto event = length < size - kept ? read_checked(file, length) : std::nullopt;
    if (!event) break;
    uint64_t own_step = 0;
    size_t at = kStepAt;
    for (int shift = 0; at < length && shift < 64; shift += 7) {
      const uint64_t byte = bytes_of(*event)[at++];
      own_step |= (byte & 0x7F) << shift;
      if (byte < 0x80) break;
    }
    if (at >= length) break;
    // A restart marker carries the next step, and may come before a validation that was still due.
    const bool is_summary = (*event)[at] == key(kSummary, kBytes).front();
    if (is_summary && std::cmp_greater(own_step, step)) break;
    // The hyperparameters are at step 0, and alone are no reason to keep a file.
    has_values =
        has_values || (is_summary && event->find(kHyperparametersTag) == std::string::npos);
    kept += kRecordHeaderBytes + length + kRecordFooterBytes;
  }
  if (kept < size) fs::resize_file(path, kept);
  return has_values;
}

bool is_png(std::string_view contents) {
  return contents.size() >= kPngHeaderBytes && contents.starts_with(kPngSignature);
}

}  // namespace tensorboard
