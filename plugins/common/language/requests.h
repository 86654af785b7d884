// The prompts of `runtime sample`, with their images and videos.
#pragma once

#include <runtime/kit/chat.hpp>

namespace language {

struct Request {
  rt::chat::Data prompt;  // the text, or the record of a conversation
  std::vector<std::string> images;
  std::vector<rt::chat::Clip> clips;
  rt::chat::Encoded encoded;
};

std::vector<rt::Option> request_options();
std::vector<Request> read_requests(const rt::Options& options,
                                   const rt::chat::Processor& processor);

}  // namespace language
