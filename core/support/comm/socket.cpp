#include "comm/socket.h"

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <map>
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

// Gives {address, port}.
std::pair<std::string, uint16_t> describe(const sockaddr* address, socklen_t length) {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  if (const int problem = getnameinfo(address, length, host.data(), host.size(), port.data(),
                                      port.size(), NI_NUMERICHOST | NI_NUMERICSERV)) {
    fail("cannot read a socket's address: {}", gai_strerror(problem));
  }
  return {host.data(), std::stoi(port.data())};
}

// `ask` is getsockname or getpeername.
std::pair<std::string, uint16_t> end_of(int descriptor, decltype(getsockname) ask) {
  sockaddr_storage storage{};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t length = sizeof(storage);
  if (ask(descriptor, address, &length) != 0) return {"an unknown address", 0};  // it has left
  return describe(address, length);
}

// Nothing if the address is not one of this node's.
std::optional<Socket> listen_at(const addrinfo& address) {
  Socket made(socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  if (made.descriptor() < 0 && errno == EAFNOSUPPORT) return std::nullopt;
  set_option(made.descriptor(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (bind(made.descriptor(), address.ai_addr, address.ai_addrlen) == 0 &&
      listen(made.descriptor(), SOMAXCONN) == 0)
    return made;
  const int problem = errno;
  if (problem == EADDRNOTAVAIL) return std::nullopt;
  fail("cannot listen on port {}: {}; choose another with --master-port",
       describe(address.ai_addr, address.ai_addrlen).second, std::strerror(problem));
}

Socket listen_at_first(const Addresses& addresses) {
  std::optional<Socket> made = listen_at(*addresses);
  if (!made) {
    fail("cannot listen on {}, which is not an address of this node; check --master-addr",
         describe(addresses->ai_addr, addresses->ai_addrlen).first);
  }
  return std::move(*made);
}

// Many systems give a node's own name a loopback address, Debian always 127.0.1.1, and some add
// link-local ones. The other nodes know a different one.
bool is_known_only_here(const std::string& address, const std::string& name) {
  if (address == name) return address == "127.0.1.1";
  return is_loopback(address) || address.starts_with("169.254.") || address.starts_with("fe80:");
}

}  // namespace

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1";
}

Socket Socket::listen(const std::string& address, uint16_t port) {
  return listen_at_first(resolve(address.c_str(), port));
}

Socket Socket::listen_as(const std::string& name, uint16_t port) {
  if (name == "localhost") return listen(kLoopback, port);
  const Addresses addresses = resolve(name.c_str(), port);
  int family = addresses->ai_family;
  std::map<std::string, Socket> own;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    const std::string text = describe(address->ai_addr, address->ai_addrlen).first;
    if (address->ai_family == AF_INET) family = AF_INET;
    if (is_known_only_here(text, name) || own.contains(text)) continue;
    if (std::optional<Socket> made = listen_at(*address)) own.emplace(text, std::move(*made));
  }
  if (own.size() == 1) return std::move(own.begin()->second);
  // With nss-myhostname the name stands for every interface here, and for one of them elsewhere.
  own.clear();
  return listen_at_first(resolve(nullptr, port, family));
}

Socket Socket::connect(const std::string& host, uint16_t port) {
  const Addresses addresses = resolve(host.c_str(), port);
  int problem = 0;
  for (const addrinfo* address = addresses.get(); address != nullptr; address = address->ai_next) {
    Socket made(probed(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)));
    // A firewall may drop the attempt, which the system would repeat for minutes.
    set_option(made.descriptor_, IPPROTO_TCP, TCP_SYNCNT, 3);
    if (::connect(made.descriptor_, address->ai_addr, address->ai_addrlen) == 0) return made;
    problem = errno;
  }
  fail("{}", std::strerror(problem));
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

bool Socket::listens_everywhere() const {
  return own_address() == "0.0.0.0" || own_address() == "::";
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

std::optional<std::vector<std::string>> Socket::receive(size_t most) {
  std::array<char, 1 << 14> buffer;
  const ssize_t count = recv(descriptor_, buffer.data(), buffer.size(), MSG_DONTWAIT);
  const bool has_gone = count == 0 || (count < 0 && errno != EAGAIN && errno != EINTR);
  unread_.append(buffer.data(), std::max<ssize_t>(count, 0));
  std::vector<std::string> lines;
  for (size_t end = 0; lines.size() < most && (end = unread_.find('\n')) != std::string::npos;
       unread_.erase(0, end + 1)) {
    lines.push_back(unread_.substr(0, end));
  }
  return (has_gone && lines.empty()) || unread_.size() > kLongestLine ? std::nullopt
                                                                      : std::optional(lines);
}

void wait_briefly_for(const std::vector<const Socket*>& sockets) {
  std::vector<pollfd> waiting;
  for (const Socket* socket : sockets) waiting.push_back({socket->descriptor(), POLLIN});
  poll(waiting.data(), waiting.size(), kMomentMilliseconds);
}

}  // namespace runtime
