// The watchdog's coordinator, which runs in rank 0. Every rank keeps a connection to it, so it
// learns at once when a rank dies. After the first failure, it sends all ranks one abort message
// that names the cause. It also admits the ranks; see admission.h.
//
// Each message is a line of JSON with a "kind". A rank sends hello, error, hang, report and bye.
// The coordinator sends welcome, report_request and abort, and passes a rank's long_work on to all.
#pragma once

#include <chrono>
#include <list>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <stop_token>

#include "comm/socket.h"
#include "comm/store.h"

namespace runtime {

class WatchdogCoordinator {
 public:
  WatchdogCoordinator(const World& world, const Timeouts& timeouts);

  // Returns after it has sent the abort message, or when every rank has finished.
  void serve(const std::stop_token& stop);

 private:
  using Clock = std::chrono::steady_clock;

  struct Connection {
    Socket socket;
    int rank = -1;  // -1 until its hello arrives
    Clock::time_point opened = Clock::now();
  };
  struct Member {
    std::string hostname;
    int local_rank = 0, node_size = 0;  // the size is 0 if its launcher gave none
    bool has_left = false;
    std::optional<nlohmann::json> report;
  };
  // A rank's death outranks an error as the cause, since a death also makes the other ranks fail.
  enum class Priority : uint8_t { kError, kDeath };

  // Returns whether the connection stays open.
  bool read(Connection& connection);
  bool admit(Connection& connection, const nlohmann::json& hello);
  void reject(const Connection& connection, const std::string& reason);
  void welcome_all();
  void handle(int rank, const nlohmann::json& message);
  void schedule_abort(Priority priority, int status, const std::string& message);
  void check_deadlines();
  std::string name(const std::vector<int>& ranks) const;
  std::string explain_hang() const;

  World world_;
  std::optional<Socket> listener_;
  Clock::time_point join_deadline_, relayed_at_;
  std::list<Connection> connections_;
  std::map<int, Member> members_;
  bool is_complete_ = false;  // all ranks have been welcomed
  int rejected_ = 0;
  std::string last_rejection_;

  std::optional<Clock::time_point> reports_due_, abort_at_;
  std::string expired_timeout_;  // describes the timeout that triggered the reports
  Priority priority_ = Priority::kError;
  nlohmann::json abort_message_;
};

}  // namespace runtime
