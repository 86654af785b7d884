// The rules on memory, streams and waits.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/StreamGuard.h>

#include "base/error.h"
#include "device/readback.h"
#include "device/side_stream.h"
#include "device/span.h"
#include "device/storage.h"
#include "trial.h"

namespace runtime::sim {
namespace {

void expect_one(double value) {
  if (value != 1) fail("got {}, expected 1", value);
}

// Two steps, of which the second is steady.
void in_each_step(const std::function<void()>& work) {
  for (const char* number : {"1", "2"}) {
    const Span step("step", number);
    work();
  }
}

TEST_CASE("simulator: the host must not touch device memory") {
  check_caught({"[host access]", "a buffer of 12 bytes"}, [](const Trial& t) {
    const at::Tensor x = ones({3});
    expect_one((t.is_planted ? x : x.cpu()).const_data_ptr<float>()[1]);
  });
}

TEST_CASE("simulator: operators must not mix devices") {
  check_caught({"[mixed devices]", "`add.Tensor` got Float[3] on cpu as `other`"},
               [](const Trial& t) {
                 std::ignore = ones({3}).add(t.is_planted ? at::zeros({3}) : at::zeros({}));
               });
  check_caught({"[mixed devices]", "`index_select`", "as `index`"}, [](const Trial& t) {
    const at::Tensor index = at::zeros({1}, at::kLong);
    std::ignore = ones({3}).index_select(0, t.is_planted ? index : to_device(index));
  });
  check_caught({"[mixed devices]", "on GPU 1, expected this rank's GPU 0"}, [](const Trial& t) {
    std::ignore = at::empty({3}, c10::Device(c10::kCUDA, t.is_planted ? 1 : 0));
  });
}

TEST_CASE("simulator: two streams need an event between their uses of a buffer") {
  check_caught({"[missing event]", "`mul.Tensor` on the default stream reads bytes 0 to 16",
                "`copy_` on side stream 2 writes"},
               [](const Trial& t) {
                 const at::Tensor x = ones({4}), pinned = pinned_zeros(4, at::kFloat);
                 Work copy = start_copy(x, pinned);
                 if (!t.is_planted) copy.wait();
                 std::ignore = x.mul(x);
               });
  // Reads do not race with reads, nor writes with writes of other bytes.
  check_caught({"[missing event]", "`zero_` on the default stream writes bytes 4 to 16"},
               [](const Trial& t) {
                 const at::Tensor x = ones({4}), pinned = pinned_zeros(2, at::kFloat);
                 Work copy = start_copy(pinned, x.narrow(0, 0, 2));
                 std::ignore = x.sum();
                 x.slice(0, t.is_planted ? 1 : 2).zero_();
                 copy.wait();
               });
  // New memory may be what the default stream's queued work still uses.
  check_caught({"[missing event]", "`the allocation` on the default stream"}, [](const Trial& t) {
    at::Tensor x;
    const auto allocate = [&] { x = at::empty({4}, device().options(at::kFloat)); };
    if (!t.is_planted) allocate();
    const c10::impl::VirtualGuardImpl gpu(c10::kCUDA);
    const c10::Stream compute = gpu.getStream(device().place);
    start_on_side_stream(SideStream::kToDevice, [&] {
      if (const c10::StreamGuard back(compute); t.is_planted) allocate();
      x.zero_();
      return Work();
    }).wait();
  });
}

TEST_CASE("simulator: a buffer must outlast its uses on other streams") {
  check_caught({"[early free]", "a buffer of 16 bytes", "`copy_` on side stream 3 reads"},
               [](const Trial& t) {
                 const at::Tensor x = ones({4}), pinned = pinned_zeros(4, at::kFloat);
                 Work copy = start_copy(pinned, x);
                 if (!t.is_planted) copy.wait();
                 set_allocated(x, false);
               });
  check_caught({"[early free]", "allocated on side stream 1", "`sum.dim_IntList` on the default"},
               [](const Trial& t) {
                 at::Tensor batch;
                 start_on_side_stream(SideStream::kBatches, [&] {
                   batch = ones({4});
                   return Work();
                 }).wait();
                 std::ignore = batch.sum();
                 if (!t.is_planted)
                   batch.record_stream(c10::Stream(c10::Stream::DEFAULT, device().place));
               });
  check_caught({"[illegal address]", "`neg`", "its storage has 0"}, [](const Trial& t) {
    const at::Tensor x = ones({4});
    set_allocated(x, !t.is_planted);
    std::ignore = x.neg();
  });
}

TEST_CASE("simulator: the host must wait for a copy before it uses the pinned memory") {
  // A wait of the stream is not enough, and nor is polling.
  check_caught({"[unfinished copy]", "the host touches byte 4", "`copy_` on side stream 3 writes"},
               [](const Trial& t) {
                 const at::Tensor x = ones({4}), pinned = pinned_zeros(4, at::kFloat);
                 start_copy(pinned, x).wait();
                 t.is_planted ? void(DeviceEvent().has_passed()) : DeviceEvent().wait();
                 expect_one(pinned.const_data_ptr<float>()[1]);
               });
  check_caught({"[unfinished copy]", "the host writes", "reads bytes 0 to 16"}, [](const Trial& t) {
    const at::Tensor pinned = ones({4}).cpu().pin_memory(), x = to_device(pinned);
    expect_one(pinned.const_data_ptr<float>()[1]);
    if (!t.is_planted) DeviceEvent().wait();
    pinned.zero_();
  });
}

TEST_CASE("simulator: a steady step must not wait for the device unless that is planned") {
  const std::vector<std::pair<std::string, std::function<void()>>> waits{
      {"`item`", [] { std::ignore = ones({}).item<float>(); }},
      {"`nonzero`", [] { std::ignore = ones({3}).nonzero(); }},
      {"`index.Tensor`", [] { std::ignore = ones({3}).index({ones({3}, at::kBool)}); }},
      {"a blocking copy of Float[3] on cuda:0", [] { std::ignore = ones({3}).cpu(); }},
      {"a copy without pinned memory",
       [] { std::ignore = at::zeros({3}).to(device().place, /*non_blocking=*/true); }},
      {"a wait for an event", [] { DeviceEvent().wait(); }}};
  for (const auto& [cause, wait] : waits) {
    check_caught({"step 2: [unplanned wait] " + cause}, [&](const Trial& t) {
      in_each_step([&] {
        std::optional<Span> plan;
        if (!t.is_planted) plan.emplace("planned wait for", "a test");
        wait();
      });
    });
  }
}

TEST_CASE("simulator: numbers may be read a step late, once the next step's work is queued") {
  check_caught({"step 2: [unplanned wait] a wait for an event"}, [](const Trial& t) {
    std::optional<Readback> earlier;
    in_each_step([&] {
      if (!t.is_planted) const Span forward("forward", "a unit");
      if (earlier) expect_one(earlier->wait()[0]);
      earlier.emplace(ones({1}, at::kDouble));
    });
  });
}

}  // namespace
}  // namespace runtime::sim
