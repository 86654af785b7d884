#pragma once

#include <map>
#include <memory>

#include "comm/group.h"
#include "comm/mesh.h"
#include "comm/world.h"

namespace runtime {

// Makes groups on demand. Their members must ask for them in the same order.
class Communicator {
 public:
  Communicator(World world, const Mesh& mesh, const Device& device)
      : world_(std::move(world)), mesh_(mesh), device_(device) {}
  ~Communicator();

  const Mesh& mesh() const { return mesh_; }
  const Device& device() const { return device_; }
  // The ranks that differ from this one only along `axes`.
  Group& along(uint32_t axes, const std::string& channel = "");
  // `ranks` ascend, and include this one.
  Group& of(const std::vector<int>& ranks, const std::string& channel = "");

  // All ranks, through the backend even if there is only one.
  Group& connected();

  // Every rank's `text`, once all ranks have given theirs.
  std::vector<std::string> share(const std::string& text);
  void barrier() { share(""); }

 private:
  enum Use : uint8_t { kCollectives, kTransfers, kEvenAlone };

  Group& make_group(const std::vector<int>& ranks, const std::string& channel, Use use);

  World world_;
  Mesh mesh_;
  const Device& device_;
  std::map<uint32_t, std::vector<int>> ranks_along_;
  std::map<std::pair<std::vector<int>, std::string>, std::unique_ptr<Group>> groups_;
};

}  // namespace runtime
