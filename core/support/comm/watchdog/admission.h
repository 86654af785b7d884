// Who may join a job. A rank's first message is a hello, which says what job it was started for.
// Once all ranks are in, each gets a welcome, and only that tells where the store is.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

#include "comm/socket.h"

namespace runtime {

// Text that is not UTF-8, such as some file names, gets replacement characters.
void send_message(const Socket& socket, const nlohmann::json& message);

nlohmann::json hello_of(const World& world);
// Why the sender is no rank of the job of `first`, which is rank 0. Throws if it is no hello.
std::optional<std::string> find_mismatch(const nlohmann::json& hello, const World& first);

struct Admission {
  Socket socket;
  nlohmann::json welcome;
};

// Says hello to rank 0, and waits until all ranks are in. It tries for this long, since rank 0 may
// start later. If rank 0 turns this one away, or gives up, `world.abort` ends it.
Admission join_job(const World& world, double seconds);

}  // namespace runtime
