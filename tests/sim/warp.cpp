// The checked longjmp refuses to change stacks.
#undef _FORTIFY_SOURCE
#include "warp.h"

#include <ucontext.h>

#include <array>
#include <csetjmp>
#include <memory>

#include "kernels/cuda/lanes.h"
#include "rules.h"

namespace runtime::sim {
namespace {

constexpr int kLanes = cuda::kBlockThreads;
constexpr size_t kStackBytes = 256 << 10;  // the handler of page faults may run on it

struct Lane {
  std::unique_ptr<char[]> stack = std::make_unique_for_overwrite<char[]>(kStackBytes);
  jmp_buf resume;
  bool has_ended;
  double offered, received;
  int distance;
};

struct Fibers {
  std::array<Lane, kLanes> lanes;
  jmp_buf scheduler;
  int running = 0;
  const std::function<void(int)>* body = nullptr;
};

// They are never freed, since a plain pointer is much faster to reach.
thread_local Fibers* fibers = nullptr;

// swapcontext makes a system call at each switch, and a norm switches 700 times for each row.
[[gnu::noinline]] void switch_to(jmp_buf target, jmp_buf own) {
  if (_setjmp(own) == 0) _longjmp(target, 1);
}

void yield() {
  switch_to(fibers->scheduler, fibers->lanes[fibers->running].resume);
}

[[noreturn]] void run_lane() {
  for (;;) {
    yield();
    (*fibers->body)(fibers->running);
    fibers->lanes[fibers->running].has_ended = true;
  }
}

// Runs the lane up to its first yield.
[[gnu::noinline]] void start_lane(int lane) {
  ucontext_t context;
  getcontext(&context);
  context.uc_stack = {.ss_sp = fibers->lanes[lane].stack.get(), .ss_size = kStackBytes};
  context.uc_link = nullptr;
  makecontext(&context, run_lane, 0);
  fibers->running = lane;
  if (_setjmp(fibers->scheduler) == 0) setcontext(&context);
}

double shuffle(double value, int distance) {
  Lane& own = fibers->lanes[fibers->running];
  own.offered = value;
  own.distance = distance;
  yield();
  return own.received;
}

// Runs each lane up to its next shuffle or its end. Gives whether they have ended.
bool run_round(std::string_view kernel, int count) {
  std::array<Lane, kLanes>& lanes = fibers->lanes;
  for (int lane = 0; lane < count; ++lane) {
    fibers->running = lane;
    lanes[lane].has_ended = false;
    switch_to(lanes[lane].resume, fibers->scheduler);
    if (lanes[lane].has_ended == lanes[0].has_ended) continue;
    violate(Rule::kDivergentWarp,
            "in `{}`, lane {} has returned while lane {} shuffles; all {} lanes must take part",
            kernel, lanes[0].has_ended ? 0 : lane, lanes[0].has_ended ? lane : 0, count);
  }
  return lanes[0].has_ended;
}

}  // namespace

void run_warp(std::string_view kernel, int lanes, const std::function<void(int lane)>& body) {
  if (fibers == nullptr) {
    fibers = new Fibers;
    for (int lane = 0; lane < kLanes; ++lane) start_lane(lane);
  }
  fibers->body = &body;
  cuda::shuffle_on_cpu = shuffle;
  while (!run_round(kernel, lanes)) {
    for (int lane = 0; lane < lanes; ++lane) {
      Lane& own = fibers->lanes[lane];
      own.received = fibers->lanes.at(lane ^ own.distance).offered;
    }
  }
  cuda::shuffle_on_cpu = nullptr;
}

}  // namespace runtime::sim
