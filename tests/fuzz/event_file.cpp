// Each input is cut as it is, and again with its lines made into records with right checksums.
#include "tensorboard/event_file.h"

#include <bit>
#include <boost/crc.hpp>
#include <ranges>

#include "harness.h"

namespace {

std::string bytes_of(auto number) {
  return {reinterpret_cast<const char*>(&number), sizeof(number)};
}

std::string with_checksum(const std::string& bytes) {
  const uint32_t crc = boost::crc<32, 0x1EDC6F41, ~0U, ~0U, true, true>(bytes.data(), bytes.size());
  return bytes + bytes_of(std::rotr(crc, 15) + 0xA282EAD8U);
}

void cut(std::string_view bytes) {
  const auto path = fuzz::file_with("events", bytes);
  const bool has_values = tensorboard::EventFile::truncate_after(path, 200);
  const uintmax_t kept = file_size(path);
  fuzz::require(kept <= bytes.size(), "a cut adds nothing");
  fuzz::require(
      tensorboard::EventFile::truncate_after(path, 200) == has_values && file_size(path) == kept,
      "a second cut changes nothing");
}

}  // namespace

void fuzz::try_input(std::string_view input) {
  cut(input);
  std::string records;
  for (const auto line : std::views::split(input, '\n')) {
    const std::string event(line.begin(), line.end());
    records += with_checksum(bytes_of(uint64_t{event.size()})) + with_checksum(event);
  }
  // The rest follows a length that has a right checksum, but may be any number.
  cut(records + with_checksum(std::string(input.substr(0, 8))) + std::string(input));
}
