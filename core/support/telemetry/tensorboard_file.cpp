#include "telemetry/tensorboard_file.h"

#include <bit>
#include <boost/crc.hpp>
#include <boost/endian/conversion.hpp>
#include <chrono>
#include <fstream>
#include <optional>
#include <utility>

namespace runtime {
namespace {

// Field numbers, from TensorBoard's event.proto and summary.proto.
constexpr int kWallTime = 1, kStep = 2, kFileVersion = 3, kSummary = 5, kSessionLog = 7;  // Event
constexpr int kStatus = 1, kStatusStart = 1;               // SessionLog
constexpr int kValue = 1;                                  // Summary
constexpr int kTag = 1, kSimpleValue = 2, kImage = 4;      // Summary.Value
constexpr int kHeight = 1, kWidth = 2, kEncodedImage = 4;  // Summary.Image

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kBytes = 2, kFixed32 = 5 };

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

TensorBoardFile::TensorBoardFile(const fs::path& path) : file_(path) {
  add(0, bytes_field(kFileVersion, "brain.Event:2"));
}

void TensorBoardFile::restart_at(int64_t step) {
  add(step, bytes_field(kSessionLog, integer_field(kStatus, kStatusStart)));
}

void TensorBoardFile::add_scalars(int64_t step,
                                  const std::vector<std::pair<std::string, double>>& values) {
  std::string summary;
  for (const auto& [tag, value] : values) {
    summary +=
        bytes_field(kValue, bytes_field(kTag, tag) + key(kSimpleValue, kFixed32) +
                                little_endian(std::bit_cast<uint32_t>(static_cast<float>(value))));
  }
  add(step, bytes_field(kSummary, summary));
}

void TensorBoardFile::add_image(int64_t step, const std::string& tag, const std::string& png) {
  const std::string image =
      integer_field(kHeight, boost::endian::load_big_u32(bytes_of(png) + kPngHeightAt)) +
      integer_field(kWidth, boost::endian::load_big_u32(bytes_of(png) + kPngWidthAt)) +
      bytes_field(kEncodedImage, png);
  add(step, bytes_field(kSummary,
                        bytes_field(kValue, bytes_field(kTag, tag) + bytes_field(kImage, image))));
}

void TensorBoardFile::add(int64_t step, const std::string& contents) {
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  const std::string event = key(kWallTime, kFixed64) +
                            little_endian(std::bit_cast<uint64_t>(now.count())) +
                            integer_field(kStep, step) + contents;
  file_.write(checked(little_endian<uint64_t>(event.size())) + checked(event));
  file_.flush();
}

bool TensorBoardFile::truncate_after(const fs::path& path, int64_t step) {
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
    has_values = has_values || is_summary;
    kept += kRecordHeaderBytes + length + kRecordFooterBytes;
  }
  if (kept < size) fs::resize_file(path, kept);
  return has_values;
}

bool is_png(std::string_view contents) {
  return contents.size() >= kPngHeaderBytes && contents.starts_with(kPngSignature);
}

}  // namespace runtime
