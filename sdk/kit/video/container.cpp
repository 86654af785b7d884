#include "container.h"

#include <array>
#include <bit>

namespace rt::video {
namespace {

using namespace std::string_view_literals;

// The first bytes of an MP4 box or a Matroska element. Those past the end of the file read as 0.
class Header {
 public:
  Header(const Source& source, int64_t position) {
    source.read_into(bytes_.data(), position, std::ssize(bytes_));
  }

  int64_t length() const { return used_; }
  uint64_t big_endian(int length) {
    uint64_t value = 0;
    while (length-- > 0) value = value << 8 | static_cast<uint8_t>(bytes_.at(used_++));
    return value;
  }
  std::string_view box_type() { return {&bytes_.at((used_ += 4) - 4), 4}; }

  static constexpr uint64_t kInvalid = UINT64_MAX, kUnknown = UINT64_MAX - 1;
  // Reads one of EBML's integers, whose leading zeros give its length.
  uint64_t variable_integer() {
    const int length = std::countl_zero(static_cast<uint8_t>(bytes_.at(used_))) + 1;
    if (length > 8) return kInvalid;
    const uint64_t ones = (uint64_t{1} << 7 * length) - 1, value = big_endian(length) & ones;
    return value == ones ? kUnknown : value;
  }

 private:
  std::array<char, 32> bytes_{};
  int64_t used_ = 0;
};

[[noreturn]] void refuse_truncated(const Source& source, uint64_t expected) {
  source.refuse_damaged("it is truncated: it has ", source.size(), " bytes, expected at least ",
                        expected);
}

void check_boxes(const Source& source) {
  bool is_fragmented = false;
  for (int64_t position = 0; position + 8 <= source.size();) {
    Header header(source, position);
    uint64_t size = header.big_endian(4);
    const std::string_view type = header.box_type();
    if (size == 1) size = header.big_endian(8);
    is_fragmented |= type == "moof";
    if (size < 8) {
      // The last box may leave its size as 0. Anywhere else, FFmpeg would lose the later fragments.
      if (is_fragmented && type != "mdat")
        source.refuse_damaged("no box starts at byte ", position);
      return;
    }
    if (std::cmp_greater(size, source.size() - position)) {
      if (type == "moov" || type == "moof" || type == "mdat")
        refuse_truncated(source, position + size);
      return;  // Some cameras append data that is not a box.
    }
    position += static_cast<int64_t>(size);
  }
}

// These are the ids of Matroska's elements, less the bit that marks their length.
constexpr uint64_t kSegment = 0x08538067, kCluster = 0x0F43B675;
constexpr uint64_t kBlockGroup = 0x20, kBlock = 0x21, kSimpleBlock = 0x23;

std::map<uint64_t, int64_t> count_matroska_packets(const Source& source) {
  constexpr uint64_t kLacingFlags = 0x06;
  std::map<uint64_t, int64_t> packets;
  int64_t end = source.size();
  for (int64_t position = 0; position < end;) {
    Header header(source, position);
    const uint64_t id = header.variable_integer(), size = header.variable_integer();
    // A live recording leaves the sizes of its segment and clusters unknown.
    const bool is_open = size == Header::kUnknown && (id == kSegment || id == kCluster);
    if (!is_open && std::max(id, size) >= Header::kUnknown)
      source.refuse_damaged("no Matroska element starts at byte ", position);
    position += header.length();
    const int64_t element_end = position + (is_open ? 0 : static_cast<int64_t>(size));
    if (element_end > source.size()) refuse_truncated(source, element_end);
    if (id == kSegment && !is_open) end = element_end;
    if (id == kBlock || id == kSimpleBlock) {
      const uint64_t track = header.variable_integer();
      const bool is_laced = (header.big_endian(3) & kLacingFlags) != 0;
      packets[track] += is_laced ? header.big_endian(1) + 1 : 1;
    }
    if (id != kSegment && id != kCluster && id != kBlockGroup) position = element_end;
  }
  return packets;
}

}  // namespace

Container inspect_container(const Source& source) {
  constexpr uint64_t kEbmlSignature = 0x1A45DFA3;
  constexpr std::array kFirstBoxes = {"ftyp"sv, "moov"sv, "mdat"sv, "free"sv,
                                      "skip"sv, "wide"sv, "pnot"sv};
  if (source.size() == 0) source.refuse_damaged("it is empty");
  Header header(source, 0);
  if (header.big_endian(4) == kEbmlSignature) return {true, count_matroska_packets(source)};
  if (std::ranges::count(kFirstBoxes, header.box_type()) == 0)
    rt::refuse(source.name(), " is not an MP4, MOV, WebM or MKV video; convert or remove it");
  check_boxes(source);
  return {false, {}};
}

}  // namespace rt::video
