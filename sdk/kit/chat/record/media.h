// Finds the image or video that belongs to each placeholder of a conversation.
#pragma once

#include "fields.h"

namespace rt::chat {

// The images and videos of the turns, in order. A name is empty if the record lists it instead.
struct MediaSlots {
  // These take a part of a turn's content.
  void add_image(const Data& part, ParseOptions parsing);
  void add_video(const Data& part);

  // Fills the slots that have no name from the record's own lists, in order.
  void assign(const Data& stored, Record& record) const;

  std::vector<std::string> images;
  std::vector<VideoName> videos;
};

}  // namespace rt::chat
