#include "comm/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>

#include <cstring>
#include <memory>

namespace runtime {
namespace {

constexpr size_t kLongestLine = 1 << 22;
constexpr int kMomentMilliseconds = 50;

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

// A null `host` stands for every interface.
Addresses resolve(const char* host, uint16_t port, int family = AF_UNSPEC) {
  const addrinfo hints{.ai_flags = AI_PASSIVE, .ai_family = family, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int problem = getaddrinfo(host, std::to_string(port).c_str(), &hints, &found)) {
    refuse("cannot find the host \"{}\": {}; set --master-addr to the first host's name or address",
           host != nullptr ? host : "", gai_strerror(problem));
  }
  return {found, freeaddrinfo};
}

void set_option(int descriptor, int level, int option, int value) {
  setsockopt(descriptor, level, option, &value, sizeof(value));
}

// Keeps firewalls from forgetting a quiet connection. An outage of ten minutes breaks it.
int probed(int descriptor) {
  set_option(descriptor, SOL_SOCKET, SO_KEEPALIVE, 1);
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPIDLE, 30);
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPINTVL, 30);
  set_option(descriptor, IPPROTO_TCP, TCP_KEEPCNT, 20);
  set_option(descriptor, IPPROTO_TCP, TCP_NODELAY, 1);
  return descriptor;
}

// Gives {address, port}. `ask` is getsockname or getpeername.
std::pair<std::string, uint16_t> end_of(int descriptor, decltype(getsockname) ask) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof(storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (ask(descriptor, address, &length) != 0 ||
      getnameinfo(address, length, host.data(), host.size(), port.data(), port.size(),
                  NI_NUMERICHOST | NI_NUMERICSERV) != 0) {
    fail("cannot read a socket's address: {}", std::strerror(errno));
  }
  return {host.data(), std::stoi(port.data())};
}

}  // namespace

Socket Socket::listen(const World& world, uint16_t port) {
  const char* own = world.master == "::1" ? "::1" : kLoopback;
  const Addresses address =
      world.is_public() ? resolve(nullptr, port, resolve(world.master.c_str(), port)->ai_family)
                        : resolve(own, port);
  Socket made(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  set_option(made.descriptor_, SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(made.descriptor_, address->ai_addr, address->ai_addrlen) != 0 ||
      ::listen(made.descriptor_, SOMAXCONN) != 0) {
    fail("cannot listen on port {}: {}; choose another with --master-port", port,
         std::strerror(errno));
  }
  return made;
}

Socket Socket::connect(const std::string& host, uint16_t port) {
  const Addresses addresses = resolve(host.c_str(), port);
  int problem = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Socket made(probed(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)));
    if (::connect(made.descriptor_, address->ai_addr, address->ai_addrlen) == 0) return made;
    problem = errno;
  }
  fail(
      "cannot reach rank 0 at {}, port {}: {}; the hosts need to reach each other on all TCP ports",
      host, port, std::strerror(problem));
}

Socket::~Socket() {
  if (descriptor_ >= 0) close(descriptor_);
}

uint16_t Socket::own_port() const {
  return end_of(descriptor_, getsockname).second;
}

std::string Socket::own_address() const {
  return end_of(descriptor_, getsockname).first;
}

std::string Socket::peer_address() const {
  return end_of(descriptor_, getpeername).first;
}

std::optional<Socket> Socket::accept() const {
  pollfd waiting{descriptor_, POLLIN};
  if (poll(&waiting, 1, 0) <= 0) return std::nullopt;
  const int accepted = accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC);
  if (accepted < 0 && (errno == EMFILE || errno == ENFILE)) {
    fail("cannot accept a rank: {}; raise `ulimit -n` on the first host", std::strerror(errno));
  }
  return accepted < 0 ? std::nullopt : std::optional(Socket(probed(accepted)));
}

void Socket::send(const std::string& line) const {
  const std::string text = line + '\n';
  for (size_t sent = 0; sent < text.size();) {
    const ssize_t count = ::send(descriptor_, &text[sent], text.size() - sent, MSG_NOSIGNAL);
    if (count < 0 && errno != EINTR) return;
    sent += std::max<ssize_t>(count, 0);
  }
}

std::optional<std::vector<std::string>> Socket::receive() {
  std::array<char, 1 << 14> buffer;
  const ssize_t count = recv(descriptor_, buffer.data(), buffer.size(), MSG_DONTWAIT);
  if (count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR)) return std::nullopt;
  unread_.append(buffer.data(), std::max<ssize_t>(count, 0));
  std::vector<std::string> lines;
  for (size_t end = 0; (end = unread_.find('\n')) != std::string::npos; unread_.erase(0, end + 1)) {
    lines.push_back(unread_.substr(0, end));
  }
  return unread_.size() > kLongestLine ? std::nullopt : std::optional(lines);
}

void wait_briefly_for(const std::vector<const Socket*>& sockets) {
  std::vector<pollfd> waiting;
  for (const Socket* socket : sockets) waiting.push_back({socket->descriptor(), POLLIN});
  poll(waiting.data(), waiting.size(), kMomentMilliseconds);
}

}  // namespace runtime
