// Collectives over c10d::Backend.
#pragma once

#include <ATen/core/Tensor.h>
#include <runtime/abi.h>

#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "comm/mesh.h"
#include "comm/world.h"

namespace c10d {
class Backend;
class Store;
}  // namespace c10d

// A collective in flight. On a GPU, waiting holds back the current stream and not the thread.
struct rt_work {
  std::function<void()> finish;

  void wait() {
    if (finish) std::exchange(finish, nullptr)();
  }
};

struct rt_group {};

namespace runtime {

using Work = rt_work;

class Group : public rt_group {
 public:
  // A group of one needs no backend.
  Group(c10::intrusive_ptr<c10d::Backend> backend, int rank, int size);
  ~Group();

  int rank() const { return rank_; }
  int size() const { return size_; }

  [[nodiscard]] Work all_reduce(const at::Tensor& tensor, int32_t reduction = RT_SUM);
  [[nodiscard]] Work all_gather(const at::Tensor& whole, const at::Tensor& part);
  [[nodiscard]] Work reduce_scatter(const at::Tensor& part, const at::Tensor& whole);

 private:
  using PeerTensor = std::function<at::Tensor(int peer)>;

  void check_parts(const char* collective, const at::Tensor& whole, const at::Tensor& part) const;
  Work exchange(const PeerTensor& outgoing, const PeerTensor& incoming);

  c10::intrusive_ptr<c10d::Backend> backend_;
  int rank_;
  int size_;
  int exchanges_ = 0;
};

// Makes groups on demand. Their members must ask for them in the same order.
class Communicator {
 public:
  Communicator(const World& world, const Mesh& mesh, double timeout_seconds);
  ~Communicator();

  const Mesh& mesh() const { return mesh_; }
  // The ranks that differ from this one only along `axes`.
  Group& along(uint32_t axes);
  // `ranks` ascend, and include this one.
  Group& of(const std::vector<int>& ranks);

  // Every rank's `text`, once all ranks have given theirs.
  std::vector<std::string> share(const std::string& text);
  void barrier() { share(""); }

 private:
  Mesh mesh_;
  std::chrono::milliseconds timeout_;
  c10::intrusive_ptr<c10d::Store> store_;
  std::map<std::vector<int>, std::unique_ptr<Group>> groups_;
};

}  // namespace runtime
