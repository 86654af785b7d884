// Decides who may join a job. A rank's first message is a hello, which describes the job that it
// was started for. Once all ranks have joined, each gets a welcome. Only the welcome reveals the
// store's address.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "comm/socket.h"

namespace runtime {

// Text that is not UTF-8, such as some file names, gets replacement characters.
void send_message(const Socket& socket, const nlohmann::json& message);

nlohmann::json make_hello(const World& world);
// Returns why the sender does not belong to the job of rank 0, whose world is `first`. Throws if
// the message is not a hello.
std::optional<std::string> find_mismatch(const nlohmann::json& hello, const World& first);

struct Admission {
  Socket socket;
  nlohmann::json welcome;
};

// Sends a hello to rank 0, and waits until all ranks have joined. It retries for `seconds`, since
// rank 0 may start later. If rank 0 rejects this rank or times out, it calls `world.abort`.
Admission join_job(const World& world, double seconds);

}  // namespace runtime
