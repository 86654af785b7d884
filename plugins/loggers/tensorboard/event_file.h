// TensorBoard's files: records with checksums, each holding one Event as a protocol buffer.
#pragma once

#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include <runtime/host.hpp>

namespace tensorboard {

namespace fs = std::filesystem;

class EventFile {
 public:
  explicit EventFile(const fs::path& path);

  // Tells a running TensorBoard to discard what it has read from `step` on.
  void restart_at(int64_t step);
  void add_scalars(int64_t step, std::span<const rt_named_value> values);
  void add_hyperparameters(std::span<const rt_setting> settings);
  void add_image(int64_t step, const std::string& tag, const std::string& png);
  // TensorBoard shows the text as it is, and not as Markdown.
  void add_text(int64_t step, const std::string& tag, const std::string& text);
  // Returns once the events so far are on the disk.
  void sync();

  // Truncates the file at the first event that is incomplete or belongs to a later step. Returns
  // whether any values remain.
  static bool truncate_after(const fs::path& path, int64_t step);

 private:
  void add(int64_t step, const std::string& contents);
  void check(bool succeeded) const;

  fs::path path_;
  std::unique_ptr<FILE, int (*)(FILE*)> file_;
};

// Returns whether the contents start with a PNG header.
bool is_png(std::string_view contents);

}  // namespace tensorboard
