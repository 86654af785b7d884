#include "memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <deque>
#include <map>
#include <set>

#include "base/error.h"
#include "gpus.h"
#include "rules.h"
#include "steps.h"

namespace runtime::sim {
namespace {

constexpr int64_t kAddressSpace = int64_t{1} << 38;
constexpr char kPoison = '\xFF';  // NaN in every float type, and -1 as an index

int64_t whole_pages(int64_t bytes) {
  static const int64_t page = sysconf(_SC_PAGESIZE);
  return (bytes + page - 1) / page * page;
}

// The pages of a buffer are followed by at least one that no kernel may touch.
int64_t slot_size(int64_t bytes) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(whole_pages(bytes) + 1)));
}

struct Buffer {
  char* start;
  int64_t bytes;
  StreamId owner;  // the stream that it was allocated for
  Place place;
  bool is_live = true;
  std::set<StreamId> recorded;
  History history;

  std::string describe() const {
    return fmt::format("a {}buffer of {} bytes (allocated on {}, {})", is_live ? "" : "freed ",
                       bytes, stream_name(owner), *place);
  }
  void add(const Access& access) {
    history.add(access, [this] { return describe(); });
  }
};

struct Arena {
  char *on_device = nullptr, *on_host = nullptr;
  int64_t used = 0, allocated = 0, peak = 0;
  std::map<const char*, Buffer> buffers;
  std::map<int64_t, std::deque<char*>> free_slots;  // by size, and reused as late as possible

  // Not before the first allocation, since forked ranks would share the memory.
  void map() {
    const int file = memfd_create("simulated GPU", MFD_CLOEXEC);
    const auto map_as = [&](int protection) {
      void* memory = mmap(nullptr, kAddressSpace, protection, MAP_SHARED | MAP_NORESERVE, file, 0);
      if (memory == MAP_FAILED || ftruncate(file, kAddressSpace) != 0)
        fail("cannot map the simulated GPU's memory: {}", std::strerror(errno));
      madvise(memory, kAddressSpace, MADV_DONTDUMP);
      return static_cast<char*>(memory);
    };
    on_host = map_as(PROT_READ | PROT_WRITE);
    on_device = map_as(PROT_NONE);
    close(file);
  }

  char* take_slot(int64_t size) {
    if (on_device == nullptr) map();
    if (std::deque<char*>& slots = free_slots[size]; !slots.empty()) {
      char* slot = slots.front();
      slots.pop_front();
      return slot;
    }
    if (used + size > kAddressSpace) throw std::bad_alloc();
    return on_device + std::exchange(used, used + size);
  }
};

Arena& arena() {
  static auto& only = *new Arena;  // tensors may outlive static destructors
  return only;
}

// The address must be on the device.
Buffer& buffer_at(const void* address) {
  return std::prev(arena().buffers.upper_bound(static_cast<const char*>(address)))->second;
}

// LibTorch's allocator hands the memory to the owner's next allocation at once.
void check_free(const Buffer& buffer) {
  const Clock next_use = clock_of(buffer.owner);
  for (const Access& access : buffer.history.accesses()) {
    if (next_use.covers(access.tick) || buffer.recorded.contains(access.tick.stream)) continue;
    violate(Rule::kEarlyFree,
            "{} is freed while this may still run: {}. Wait for that first, or call record_stream",
            buffer.describe(), access.describe());
  }
}

void free_buffer(void* address) {
  const auto lock = lock_state();
  Buffer& buffer = buffer_at(address);
  // A run that is failing abandons its work, and its own error is the one to report.
  if (std::uncaught_exceptions() == 0) check_free(buffer);
  buffer.is_live = false;
  arena().allocated -= buffer.bytes;
  arena().free_slots[slot_size(buffer.bytes)].push_back(buffer.start);
}

class DeviceAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t size) override {
    const c10::Device gpu(c10::kCUDA, static_cast<c10::DeviceIndex>(own_gpu()));
    if (size == 0) return {nullptr, gpu};
    const auto lock = lock_state();
    const auto bytes = static_cast<int64_t>(size);
    char* start = arena().take_slot(slot_size(bytes));
    std::memset(host_address(start), kPoison, whole_pages(bytes));
    Buffer& buffer = arena().buffers[start] = {start, bytes, current_stream(), current_place()};
    // Earlier work on this stream may still use the memory, under another tensor.
    buffer.add({{"the allocation", enqueue(buffer.owner), /*writes=*/true}, 0, bytes});
    arena().peak = std::max(arena().peak, arena().allocated += bytes);
    return {start, start, free_buffer, gpu};
  }

  void copy_data(void* target, const void* source, size_t bytes) const override {
    const Tick tick = enqueue(current_stream());
    use_memory(source, static_cast<int64_t>(bytes), {"a copy of a storage", tick, false});
    use_memory(target, static_cast<int64_t>(bytes), {"a copy of a storage", tick, true});
    std::memcpy(host_address(target), host_address(source), bytes);
  }
};

void protect(const Buffer& buffer, int protection) {
  if (mprotect(buffer.start, whole_pages(buffer.bytes), protection) != 0)
    fail("cannot protect the simulated GPU's memory: {}", std::strerror(errno));
}

Buffer& live_buffer_at(const void* address, int64_t bytes, std::string_view user) {
  if (!is_on_device(address)) {
    violate(Rule::kIllegalAddress, "`{}` uses {} bytes at {}, expected memory of the device", user,
            bytes, address);
  }
  Buffer& buffer = buffer_at(address);
  const int64_t begin = static_cast<const char*>(address) - buffer.start;
  if (!buffer.is_live || begin + bytes > buffer.bytes) {
    violate(Rule::kIllegalAddress, "`{}` uses bytes {} to {} of {}", user, begin, begin + bytes,
            buffer.describe());
  }
  return buffer;
}

}  // namespace

c10::Allocator& device_allocator() {
  static auto& only = *new DeviceAllocator;
  return only;
}

int64_t peak_allocated_bytes() {
  const auto lock = lock_state();
  return arena().peak;
}

bool is_on_device(const void* address) {
  const auto lock = lock_state();
  return reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(arena().on_device) <
         static_cast<uintptr_t>(arena().used);
}

std::string describe_buffer(const void* address) {
  const auto lock = lock_state();
  return buffer_at(address).describe();
}

void* host_address(const void* address) {
  if (address == nullptr) return nullptr;
  return arena().on_host + (static_cast<const char*>(address) - arena().on_device);
}

void use_memory(const void* address, int64_t bytes, const Use& use) {
  if (bytes == 0) return;
  const auto lock = lock_state();
  Buffer& buffer = live_buffer_at(address, bytes, use.user);
  const int64_t begin = static_cast<const char*>(address) - buffer.start;
  buffer.add({use, begin, begin + bytes});
}

void record_stream(const void* address, StreamId stream) {
  const auto lock = lock_state();
  if (address != nullptr) live_buffer_at(address, 1, "record_stream").recorded.insert(stream);
}

void KernelMemory::allow(const void* address) {
  const auto lock = lock_state();
  const Buffer& buffer = live_buffer_at(address, 1, kernel_);
  const auto open = std::ranges::find(opened_, std::pair(buffer.start, false));
  protect(buffer, open != opened_.end() ? PROT_READ | PROT_WRITE : PROT_READ);
  if (open != opened_.end()) {
    open->second = true;
  } else {
    opened_.emplace_back(buffer.start, false);
  }
}

int64_t KernelMemory::close() {
  const auto lock = lock_state();
  int64_t bytes = 0;
  for (const auto& [start, is_written] : opened_) {
    Buffer& buffer = buffer_at(start);
    protect(buffer, PROT_NONE);
    buffer.add({{kernel_, tick_, is_written}, 0, buffer.bytes});
    bytes += buffer.bytes;
    const std::string_view rest(static_cast<char*>(host_address(start + buffer.bytes)),
                                is_written ? whole_pages(buffer.bytes) - buffer.bytes : 0);
    if (const size_t at = rest.find_first_not_of(kPoison); at != std::string_view::npos) {
      violate(Rule::kIllegalAddress, "`{}` writes byte {} of {}", kernel_, buffer.bytes + at,
              buffer.describe());
    }
  }
  opened_.clear();
  return bytes;
}

}  // namespace runtime::sim
