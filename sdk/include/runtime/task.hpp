// A task is the class that implements `runtime sample`, `prepare` or `predict` for a model. Its
// work is divided into pieces, which the host distributes over the ranks. It needs these members:
//
//   static std::vector<rt::Option> options();
//   YourTask(const YourModel& model, const rt::Options& options, const rt::Task& task);
//   int64_t piece_count() const;
//   void begin();               // on one rank, before any piece
//   void run(int64_t piece);    // on any rank
//   void finish();              // on one rank, after all pieces
#pragma once

#include <runtime/dataset.hpp>
#include <runtime/pass.hpp>
#include <runtime/plugin.hpp>
#include <runtime/random.hpp>

#include <filesystem>
#include <functional>
#include <memory>

namespace rt {

// A batch of samples that a task runs through the model's units.
class Batch {
 public:
  using Body = std::function<void(const Pass&)>;

  explicit Batch(rt_batch* owned) : handle_(owned, host().batch_close) {}

  // Runs the forward passes of the units in [first, end).
  void run_units(int32_t first, int32_t end) const {
    for (int32_t unit = first; unit < end; ++unit)
      check(host().batch_run(handle_.get(), unit, nullptr, nullptr));
  }
  // Calls `body` instead of the unit's forward pass.
  void run(int32_t unit, Body body) const {
    const auto call = [](void* context, rt_pass* pass) {
      return guard([&] { detail::self_as<Body>(context)(Pass(pass)); });
    };
    check(host().batch_run(handle_.get(), unit, call, &body));
  }

 private:
  std::unique_ptr<rt_batch, void (*)(rt_batch*)> handle_;
};

class Task {
 public:
  using Fill = std::function<void(int64_t place, const Sample&)>;

  explicit Task(rt_task* handle) : handle_(handle) { host().task_describe(handle, &info_); }

  std::filesystem::path folder() const { return info_.folder; }
  RandomKey key() const { return RandomKey(info_.key); }

  // Loads the weights of the units in [first, end). Call it at most once.
  void load(int32_t first, int32_t end) const {
    std::vector<int32_t> units(end - first);
    std::iota(units.begin(), units.end(), first);
    check(host().task_load(handle_, units.data(), end - first));
  }
  // Opens a batch that `fill` fills. Its samples are numbered from `first`, which seeds their
  // random numbers.
  Batch batch(int64_t first, int64_t count, uint32_t flags = 0, Fill fill = {}) const {
    const auto call = [](void* context, int64_t place, rt_sample* sample) {
      return guard([&] { detail::self_as<Fill>(context)(place, Sample(sample)); });
    };
    rt_batch* batch = nullptr;
    check(host().batch_open(handle_, first, count, flags, fill ? +call : nullptr, &fill, &batch));
    return Batch(batch);
  }

  int64_t data_size() const {
    int64_t size = 0;
    check(host().task_data_size(handle_, &size));
    return size;
  }
  // Reads samples of [data], without those that are skipped as damaged.
  Batch read(int64_t first, int64_t count) const {
    rt_batch* batch = nullptr;
    check(host().batch_read(handle_, first, count, &batch));
    return Batch(batch);
  }

 private:
  rt_task* handle_;
  rt_task_info info_ = sized<rt_task_info>();
};

namespace detail {

template <typename Model, typename T>
const rt_task_extension* task_extension() {
  static const rt_task_extension extension{
      sizeof(rt_task_extension),
      option_list<T>(),
      [](void* model, const rt_options* options, rt_task* task, void** self, int64_t* pieces) {
        return guard([&] {
          auto made = std::make_unique<T>(self_as<Model>(model), Options(options), Task(task));
          *pieces = made->piece_count();
          *self = made.release();
        });
      },
      [](void* self) { return guard([&] { self_as<T>(self).begin(); }); },
      [](void* self, int64_t piece) { return guard([&] { self_as<T>(self).run(piece); }); },
      [](void* self) { return guard([&] { self_as<T>(self).finish(); }); },
      [](void* self) { delete static_cast<T*>(self); }};
  return &extension;
}

}  // namespace detail
}  // namespace rt
