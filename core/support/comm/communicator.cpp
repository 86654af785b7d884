#include "comm/communicator.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>

#include <filesystem>

#include "base/error.h"
#include "base/random.h"
#include "base/text.h"
#include "comm/backends/backends.h"
#include "comm/store.h"
#include "comm/watchdog/flight_recorder.h"
#include "device/device.h"

namespace runtime {

namespace {

// Returns a value that is equal for ranks that were launched on one node and share a PID namespace.
int64_t node_identity(const World& world) {
  std::error_code absent;
  const std::string processes = std::filesystem::read_symlink("/proc/self/ns/pid", absent);
  const int first_rank = world.spans_nodes() ? world.rank - world.local_rank : 0;
  return static_cast<int64_t>(RandomKey(first_rank).child(host_name() + processes).value());
}

// NCCL connects each algorithm at its first use, and allocates outside LibTorch's cache then.
// Within a step, memory may be full.
void connect_algorithms(Group& group, const Device& device) {
  for (const int64_t bytes : nccl_algorithm_sizes()) {
    const int64_t count = bytes / 4 / group.size() + 1;
    const at::Tensor whole = at::zeros({count * group.size()}, device.options(at::kFloat));
    const at::Tensor part = whole.narrow(0, count * group.rank(), count);
    group.all_reduce(whole).wait();
    group.reduce_scatter(part, whole).wait();
    group.all_gather(whole, part).wait();
  }
}

}  // namespace

Communicator::~Communicator() {
  if (std::uncaught_exceptions() == 0) {
    // Closing an NCCL group waits for its other ranks, so every rank closes them in the same order.
    while (!groups_.empty()) groups_.erase(groups_.begin());
    return;
  }
  // After a failure the process is about to end. Closing connections now could block on a
  // collective, and would make the peers fail before this rank has said why.
  for (auto& [ranks, group] : groups_) std::ignore = group.release();
}

Group& Communicator::along(Axes axes, const std::string& channel) {
  std::vector<int>& ranks = ranks_along_[axes];
  if (ranks.empty()) ranks = mesh_.ranks_along(axes);
  // Pipelines only send and receive, for which NCCL connects each pair of ranks separately.
  return make_group(ranks, channel,
                    axes == RT_AXIS_PIPELINE && !channel.empty() ? kTransfers : kCollectives);
}

Group& Communicator::of(const std::vector<int>& ranks, const std::string& channel) {
  return make_group(ranks, channel, kCollectives);
}

Group& Communicator::for_messages(uint32_t axes, const std::string& channel) {
  return make_group(mesh_.ranks_along(axes), channel + " (messages)", kMessages);
}

Group& Communicator::connected() {
  return make_group(mesh_.ranks_along(kAllAxes), "connected", kEvenAlone);
}

Group& Communicator::make_group(const std::vector<int>& ranks, const std::string& channel,
                                Use use) {
  std::unique_ptr<Group>& group = groups_[{ranks, channel}];
  if (group) return *group;
  const auto size = static_cast<int>(ranks.size());
  const auto rank = static_cast<int>(std::ranges::find(ranks, mesh_.rank()) - ranks.begin());
  c10::intrusive_ptr<c10d::Backend> backend, shared, on_cpu;
  if ((size > 1 || use == kEvenAlone) && !device_.is_dry()) {
    const std::string name =
        fmt::format("{:x}", RandomKey(0).child(fmt::format("{}{}", ranks, channel)).value());
    const Store& store = *world_.store;
    Rendezvous rendezvous{c10::make_intrusive<c10d::PrefixStore>(name, store.store()),
                          name,
                          rank,
                          size,
                          ranks,
                          kLibraryTimeout,
                          store.own_address(),
                          world_.spans_nodes(),
                          world_.recorder.get()};
    world_.recorder->wait(
        world_.recorder->begin("the connection of " + describe_ranks(ranks)), [&] {
          backend = device_.place.is_cuda() ? make_nccl(rendezvous) : make_gloo(rendezvous);
          if (use == kMessages) {
            rendezvous.store = c10::make_intrusive<c10d::PrefixStore>("cpu", rendezvous.store);
            on_cpu = device_.place.is_cuda() ? make_gloo(rendezvous) : backend;
          } else if (device_.place.is_cpu() && device_.shares_memory && size > 1) {
            shared = make_shared_memory(backend, node_identity(world_));
          }
        });
  }
  group = std::make_unique<Group>(shared ? shared : backend,
                                  /*is_gloo=*/!shared && device_.place.is_cpu(), ranks, rank,
                                  channel, device_, *world_.recorder);
  if (use == kMessages) group->carry_messages(on_cpu);
  if (backend && device_.place.is_cuda() && use == kCollectives)
    connect_algorithms(*group, device_);
  return *group;
}

std::vector<std::string> Communicator::share(const std::string& text) {
  Group& all = along(kAllAxes);
  const at::Tensor longest = to_device(host_tensor(std::vector{std::ssize(text)}));
  all.all_reduce(longest, RT_MAX).wait();
  const int64_t room = longest.item<int64_t>() + 1;  // with a closing zero
  const at::Tensor own = at::zeros({room}, at::kByte);
  std::memcpy(own.data_ptr(), text.data(), text.size());
  at::Tensor gathered = at::empty({all.size() * room}, device_.options(at::kByte));
  all.all_gather(gathered, to_device(own)).wait();
  gathered = gathered.cpu();
  std::vector<std::string> texts;
  texts.reserve(all.size());
  for (int i = 0; i < all.size(); ++i) {
    texts.emplace_back(static_cast<const char*>(gathered.const_data_ptr()) + i * room);
  }
  return texts;
}

}  // namespace runtime
