// NCCL's rules.
#include "base/error.h"
#include "device/span.h"
#include "device/storage.h"
#include "trial.h"

namespace runtime::sim {
namespace {

void expect_all(const at::Tensor& tensor, double value) {
  if (!tensor.eq(value).all().item<bool>()) fail("expected {} in every element", value);
}

TEST_CASE("simulator: ranks must start a communicator's collectives in one order") {
  const auto body = [](const Trial& t) {
    const at::Tensor sum = ones({4}), whole = ones({6}), part = ones({3});
    Group& group = t.group("a");
    const bool swaps = t.is_planted && t.rank == 1;
    Work first = swaps ? group.all_gather(whole, part) : group.all_reduce(sum);
    Work second = swaps ? group.all_reduce(sum) : group.all_gather(whole, part);
    second.wait();
    first.wait();
    expect_all(sum, 2);
  };
  check_caught({"[deadlock] operation 1 of communicator a", "all_reduce of 4 Float on rank 0",
                "all_gather of 6 Float on rank 1"},
               body, {.ranks = 2});
}

TEST_CASE("simulator: a communicator must be connected before the first step") {
  const auto body = [](const Trial& t) {
    if (!t.is_planted) t.group("a").all_reduce(ones({1})).wait();
    const Span step("step", "1");
    t.group("a").all_reduce(ones({4})).wait();
  };
  check_caught({"[late connection] `all_reduce` is the first use"}, body, {.ranks = 2});
}

TEST_CASE("simulator: a collective that one rank leaves out is reported") {
  const auto body = [](const Trial& t) {
    t.group("a").all_reduce(ones({4})).wait();
    if (!t.is_planted || t.rank == 0) t.group("a").all_reduce(ones({4})).wait();
  };
  check_caught({"[deadlock]", "the shutdown on rank 1"}, body, {.ranks = 2});
}

TEST_CASE("simulator: ranks must not wait for each other on different communicators") {
  const auto body = [](const Trial& t) {
    for (const char* name : {"a", "b"}) t.group(name).all_reduce(ones({1})).wait();
    const at::Tensor x = ones({4}), y = ones({4});
    Work first = t.group(t.rank == 0 ? "a" : "b").all_reduce(x);
    if (t.is_planted) first.wait();
    t.group(t.rank == 0 ? "b" : "a").all_reduce(y).wait();
    first.wait();
  };
  check_caught({"[deadlock]", "rank 0 waits for rank 1 in all_reduce of 4 Float",
                "rank 1 waits for rank 0", "communicator a", "communicator b"},
               body, {.ranks = 2});
}

TEST_CASE("simulator: sends are not buffered") {
  const auto body = [](const Trial& t) {
    const at::Tensor own = ones({4}).mul(t.rank), other = ones({4}).neg();
    Group& group = t.group("a");
    const int peer = 1 - t.rank;
    const bool sends_first = t.is_planted || t.rank == 0;
    Work first = sends_first ? group.send(own, peer) : group.receive(other, peer);
    Work second = sends_first ? group.receive(other, peer) : group.send(own, peer);
    first.wait();
    second.wait();
    expect_all(other, peer);
  };
  check_caught({"[deadlock]", "send of 4 Float on rank 0", "send of 4 Float on rank 1"}, body,
               {.ranks = 2});
}

TEST_CASE("simulator: the first transfer between two ranks blocks until both have come") {
  const auto body = [](const Trial& t) {
    const at::Tensor own = ones({4}), other = ones({4});
    Group& group = t.group("a");
    const int next = (t.rank + 1) % 3, previous = (t.rank + 2) % 3;
    const bool sends_first = t.is_planted || t.rank > 0;
    Work first = sends_first ? group.send(own, next) : group.receive(other, previous);
    (sends_first ? group.receive(other, previous) : group.send(own, next)).wait();
    first.wait();
  };
  check_caught({"[deadlock]", "rank 2 waits for rank 0 in the connection at first use"}, body,
               {.ranks = 3});
}

TEST_CASE("simulator: a collective's buffers are its own until the wait") {
  const auto reads = [](const Trial& t) {
    const at::Tensor x = ones({4});
    Work work = t.group("a").all_reduce(x);
    if (!t.is_planted) work.wait();
    expect_all(x, 2);
  };
  check_caught({"[missing event]", "`all_reduce` on the stream of communicator a"}, reads,
               {.ranks = 2});
  const auto frees = [](const Trial& t) {
    const at::Tensor whole = ones({4}), part = ones({2});
    Work work = t.group("a").reduce_scatter(part, whole);
    if (t.is_planted) set_allocated(whole, false);
    work.wait();
    expect_all(part, 2);
  };
  check_caught({"[early free]", "`reduce_scatter` on the stream of"}, frees, {.ranks = 2});
}

TEST_CASE("simulator: a collective sees the result of the one before it on its communicator") {
  const auto body = [](const Trial& t) {
    const at::Tensor x = ones({4});
    Work first = t.group("a").all_reduce(x);
    t.group("a").all_reduce(x).wait();
    expect_all(x, 4);
  };
  check_passes(body, {.ranks = 2});
}

TEST_CASE("simulator: an all-gather in place must take this rank's own stretch") {
  const auto body = [](const Trial& t) {
    const at::Tensor whole = ones({4});
    t.group("a").all_gather(whole, whole.narrow(0, t.is_planted ? 0 : 2 * t.rank, 2)).wait();
  };
  check_caught({"[rejected arguments]", "a part at byte 0 of the whole"}, body, {.ranks = 2});
}

}  // namespace
}  // namespace runtime::sim
