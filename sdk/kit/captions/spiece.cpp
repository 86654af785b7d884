#include "spiece.h"

#include <cstring>

namespace rt::tokenizers {
namespace {

[[noreturn]] void refuse_spiece() {
  rt::refuse("it is not a SentencePiece model; download it again");
}

// A field of a protocol buffer has either an integer or bytes.
struct Field {
  uint64_t number, integer = 0;
  std::string_view bytes{};
};

uint64_t take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const uint8_t byte = bytes.front();
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  refuse_spiece();
}

void for_each_field(std::string_view message, const std::function<void(const Field&)>& visit) {
  enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kSized = 2, kFixed32 = 5 };
  while (!message.empty()) {
    const uint64_t tag = take_varint(message), type = tag & 7;
    Field field{tag >> 3};
    if (type == kVarint) {
      field.integer = take_varint(message);
    } else {
      if (type != kSized && type != kFixed32 && type != kFixed64) refuse_spiece();
      const uint64_t size = type == kSized ? take_varint(message) : type == kFixed32 ? 4 : 8;
      if (size > message.size()) refuse_spiece();
      field.bytes = message.substr(0, size);
      message.remove_prefix(size);
    }
    visit(field);
  }
}

void add_piece(std::string_view message, Json& file) {
  enum Number : uint8_t { kText = 1, kScore = 2, kKind = 3 };
  enum Kind : uint8_t { kNormal = 1, kUnknown = 2, kUserDefined = 4, kByte = 6 };
  std::string_view text;
  float score = 0;
  uint64_t kind = kNormal;
  for_each_field(message, [&](const Field& field) {
    if (field.number == kText) text = field.bytes;
    if (field.number == kKind) kind = field.integer;
    if (field.number == kScore && field.bytes.size() == sizeof(score))
      std::memcpy(&score, field.bytes.data(), sizeof(score));
  });
  if (!is_utf8(text)) refuse_spiece();
  Json& model = file["model"];
  const size_t id = model["vocab"].size();
  model["vocab"].push_back(Json::array({text, score}));
  if (kind == kUnknown) model["unk_id"] = id;
  if (kind == kByte) {
    model["byte_fallback"] = true;
  } else if (kind != kNormal) {
    file["added_tokens"].push_back(
        {{"id", id}, {"content", text}, {"special", kind != kUserDefined}, {"normalized", false}});
  }
}

}  // namespace

Json parse_spiece(std::string_view bytes) {
  enum Number : uint8_t { kPiece = 1, kTrainer = 2, kNormalizer = 3 };
  constexpr uint64_t kModelType = 3, kUnigram = 1, kCharsmap = 2;
  Json file{{"model", {{"type", "Unigram"}}}};
  for_each_field(bytes, [&](const Field& part) {
    if (part.number == kPiece) add_piece(part.bytes, file);
    if (part.number != kTrainer && part.number != kNormalizer) return;
    for_each_field(part.bytes, [&](const Field& field) {
      if (part.number == kTrainer && field.number == kModelType && field.integer != kUnigram)
        rt::refuse("its model_type is ", field.integer, ", expected 1 (unigram)");
      if (part.number == kNormalizer && field.number == kCharsmap) {
        file["normalizer"] = {
            {"type", "Precompiled"},
            {"precompiled_charsmap", Json::binary({field.bytes.begin(), field.bytes.end()})}};
      }
    });
  });
  if (!file["model"].contains("unk_id")) refuse_spiece();
  return file;
}

}  // namespace rt::tokenizers
