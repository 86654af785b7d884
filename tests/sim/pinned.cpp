#include "pinned.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstring>
#include <map>
#include <set>

#include "base/error.h"
#include "rules.h"

namespace runtime::sim {
namespace {

constexpr int kOpen = PROT_READ | PROT_WRITE;

struct Region {
  char* start;
  int64_t bytes;
  int protection = kOpen;
  History history;

  std::string describe() const { return fmt::format("a pinned buffer of {} bytes", bytes); }

  // A write if there is one.
  const Access* unfinished_copy() const {
    const Clock seen = seen_by_host();
    const Access* found = nullptr;
    for (const Access& access : history.accesses()) {
      if (!seen.covers(access.tick) && (found == nullptr || access.writes)) found = &access;
    }
    return found;
  }

  void protect(int wanted) {
    if (std::exchange(protection, wanted) != wanted && mprotect(start, bytes, wanted) != 0)
      fail("cannot protect pinned memory: {}", std::strerror(errno));
  }

  void protect_for_copies() {
    const Access* copy = unfinished_copy();
    protect(copy == nullptr ? kOpen : copy->writes ? PROT_NONE : PROT_READ);
  }
};

std::map<const char*, Region>& regions() {
  static auto& only = *new std::map<const char*, Region>;  // tensors may outlive statics
  return only;
}

Region* region_at(const void* address) {
  const auto* byte = static_cast<const char*>(address);
  const auto after = regions().upper_bound(byte);
  if (after == regions().begin()) return nullptr;
  Region& region = std::prev(after)->second;
  return byte < region.start + region.bytes ? &region : nullptr;
}

// LibTorch's own allocator keeps such memory until its copies end, so a free is always safe.
void free_pinned(void* memory) {
  const auto lock = lock_state();
  munmap(memory, region_at(memory)->bytes);
  regions().erase(static_cast<char*>(memory));
}

class PinnedAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    if (bytes == 0) return {nullptr, c10::kCPU};
    void* memory = mmap(nullptr, bytes, kOpen, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory == MAP_FAILED) throw std::bad_alloc();
    pin(memory, bytes);
    return {memory, memory, free_pinned, c10::kCPU};
  }
  void copy_data(void* target, const void* source, size_t bytes) const override {
    default_copy_data(target, source, bytes);
  }
};

}  // namespace

c10::Allocator& pinned_allocator() {
  static auto& only = *new PinnedAllocator;
  return only;
}

std::string pin(void* memory, size_t bytes) {
  const auto lock = lock_state();
  auto* start = static_cast<char*>(memory);
  if (bytes == 0 || reinterpret_cast<intptr_t>(memory) % sysconf(_SC_PAGESIZE) != 0)
    return "the simulated GPU pins only memory that starts a page";
  if (is_pinned(start) || regions().lower_bound(start) != regions().lower_bound(start + bytes))
    return "a part of it is pinned already";
  regions()[start] = {start, static_cast<int64_t>(bytes)};
  return "";
}

void unpin(void* memory) {
  const auto lock = lock_state();
  const auto region = regions().extract(static_cast<char*>(memory));
  if (region.empty())
    violate(Rule::kRejectedArguments, "unpin: got {}, expected an address given to pin", memory);
  region.mapped().protect(kOpen);
}

bool is_pinned(const void* address) {
  const auto lock = lock_state();
  return region_at(address) != nullptr;
}

void copy_with_pinned(const void* address, int64_t bytes, const Use& use,
                      const std::function<void()>& copy) {
  const auto lock = lock_state();
  Region& region = *region_at(address);
  const int64_t begin = static_cast<const char*>(address) - region.start;
  region.history.add({use, begin, begin + bytes}, [&] { return region.describe(); });
  if (use.writes || region.protection == PROT_NONE) region.protect(kOpen);
  copy();
  region.protect_for_copies();
}

void release_finished_copies() {
  const auto lock = lock_state();
  for (auto& [start, region] : regions()) {
    if (region.protection != kOpen) region.protect_for_copies();
  }
}

void check_pinned_access(const void* address) {
  const auto lock = lock_state();
  const Region* region = region_at(address);
  const Access* copy = region != nullptr ? region->unfinished_copy() : nullptr;
  if (copy == nullptr) return;
  violate(Rule::kUnfinishedCopy,
          "the host {} byte {} of {} while this may still run: {}. Make the host wait for an event "
          "after the copy",
          copy->writes ? "touches" : "writes", static_cast<const char*>(address) - region->start,
          region->describe(), copy->describe());
}

}  // namespace runtime::sim
