#pragma once

#include <map>
#include <memory>

#include "comm/group.h"
#include "comm/mesh.h"
#include "comm/world.h"

namespace runtime {

// Creates process groups on demand. Their members must request them in the same order.
class Communicator {
 public:
  Communicator(World world, const Mesh& mesh, const Device& device)
      : world_(std::move(world)), mesh_(mesh), device_(device) {}
  ~Communicator();

  const Mesh& mesh() const { return mesh_; }
  const Device& device() const { return device_; }
  // Returns the group of the ranks that differ from this one only along `axes`.
  Group& along(Axes axes, const std::string& channel = "");
  // `ranks` must be in ascending order, and include this rank.
  Group& of(const std::vector<int>& ranks, const std::string& channel = "");

  // Returns a group like `along`'s that also carries messages.
  Group& for_messages(uint32_t axes, const std::string& channel);

  // Returns a group of all ranks that uses the backend even if there is only one rank.
  Group& connected();

  // All-gathers one string from each rank.
  std::vector<std::string> share(const std::string& text);
  void barrier() { share(""); }

 private:
  enum Use : uint8_t { kCollectives, kTransfers, kMessages, kEvenAlone };

  Group& make_group(const std::vector<int>& ranks, const std::string& channel, Use use);

  World world_;
  Mesh mesh_;
  const Device& device_;
  std::map<Axes, std::vector<int>> ranks_along_;
  std::map<std::pair<std::vector<int>, std::string>, std::unique_ptr<Group>> groups_;
};

}  // namespace runtime
