// Reads a conversation from a record, in the forms that fine-tuning datasets use.
#pragma once

#include <runtime/kit/chat/turn.hpp>

namespace rt::chat {

// A video as a record names it: one file, or the image files of its frames.
struct VideoName {
  bool operator==(const VideoName&) const = default;

  std::vector<std::string> paths;
  bool is_frames = false;
  double frames_per_second = 0;  // of a list of frames, or 0 if the record does not state it
};

struct Record {
  Conversation conversation;
  std::vector<std::string> images{};  // as the record names them
  std::vector<VideoName> videos{};
  // False if the record, or each of its answers, is marked as not to be trained on.
  bool is_trained = true;
};

struct ParseOptions {
  bool takes_images = false;  // if false, <image> is plain text
  bool takes_videos = false;  // if false, <video> is plain text
  bool drops_reasoning = false;
  bool is_prompt = false;  // it needs no answer, and a final one is left out
};

Record parse_record(const Data& given, ParseOptions parsing);
// nlohmann::json has already sorted the keys of tools, which changes their tokens.
Record parse_record(const nlohmann::json& stored, ParseOptions parsing) = delete;

}  // namespace rt::chat
