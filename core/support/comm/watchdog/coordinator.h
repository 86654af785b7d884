// Rank 0's end of the watch. Every rank keeps a connection to it, so it learns at once when one
// dies. It turns the first sign of trouble into one verdict, and sends that to all.
//
// It also admits the ranks; see admission.h.
//
// Each message is a line of JSON with a "kind". From a rank: hello, error, hang, report, bye. To a
// rank: welcome, roll_call, verdict.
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

  // Returns after a verdict, or when every rank has said goodbye.
  void serve(const std::stop_token& stop);

 private:
  using Clock = std::chrono::steady_clock;

  struct Line {
    Socket socket;
    int rank = -1;  // until its hello
    Clock::time_point opened = Clock::now();
  };
  struct Member {
    std::string host;
    int local_rank = 0, node_size = 0;  // the size is 0 if its launcher gave none
    bool has_left = false;
    std::optional<nlohmann::json> report;
  };
  // Of two verdicts the more telling wins, since a death also makes the peers fail.
  enum class Weight : uint8_t { kError, kDeath };

  // Says whether the line stays open.
  bool read(Line& line);
  bool greet(Line& line, const nlohmann::json& hello);
  void turn_away(const Line& line, const std::string& reason);
  void welcome_all();
  void handle(int rank, const nlohmann::json& message);
  void propose(Weight weight, int status, const std::string& message);
  void check_deadlines();
  std::string name(const std::vector<int>& ranks) const;
  std::string explain_hang() const;

  World world_;
  std::optional<Socket> listener_;
  Clock::time_point join_by_;
  std::list<Line> lines_;
  std::map<int, Member> members_;
  bool is_complete_ = false;  // all ranks have been welcomed
  int turned_away_ = 0;
  std::string last_turned_away_;

  std::optional<Clock::time_point> roll_call_ends_, verdict_is_due_;
  std::string exceeded_;  // the timeout that started the roll call
  Weight weight_ = Weight::kError;
  nlohmann::json verdict_;
};

}  // namespace runtime
