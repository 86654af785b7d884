// Implements the ABI's functions for archives and samples.
#include "bindings/tables.h"
#include "device/dtype.h"
#include "formats/archive.h"
#include "formats/safetensors.h"
#include "model/sample.h"
#include "plugin/tensor_handle.h"

namespace runtime {

void add_data_functions(rt_host& host) {
  host.archive_open = [](const char* path, rt_archive** out) {
    return guard([&] { *out = new Archive(required_text(path, "a path")); });
  };
  host.archive_close = [](rt_archive* archive) { delete static_cast<Archive*>(archive); };
  host.archive_entry = [](const rt_archive* archive, int64_t index,
                          rt_array* layout) -> const char* {
    const auto& entries = static_cast<const Archive*>(archive)->entries();
    if (index < 0 || index >= std::ssize(entries)) return nullptr;
    const Archive::Entry& entry = entries[index];
    if (layout != nullptr) {
      const std::optional<c10::ScalarType> type = from_safetensors(entry.dtype);
      *layout = {type ? to_abi(*type) : 0, static_cast<int32_t>(entry.shape.size()),
                 entry.shape.data()};
    }
    return entry.name.c_str();
  };
  host.archive_read = [](rt_archive* archive, const char* name, rt_tensor** out) {
    return guard(
        [&] { *out = wrap(static_cast<Archive*>(archive)->read(required_text(name, "a name"))); });
  };
  host.archive_write = [](const char* path, const char* const* names, rt_tensor* const* tensors,
                          int64_t count) {
    return guard([&] {
      std::vector<SafetensorsWriter::Entry> entries;
      for (const char* name : span_of(names, count)) {
        const at::Tensor& tensor = required(span_of(tensors, count)[entries.size()], "a tensor");
        entries.push_back(
            {required_text(name, "a name"), tensor.scalar_type(), tensor.sizes().vec()});
      }
      SafetensorsWriter writer(required_text(path, "a path"), entries, Metadata{{"format", "pt"}});
      for (const rt_tensor* tensor : span_of(tensors, count)) writer.write(tensor->value);
      writer.finish();
    });
  };

  host.sample_set = [](rt_sample* sample, const char* field, const rt_array* array) {
    return guard(
        [&] { static_cast<Sample*>(sample)->set(required_text(field, "a name"), *array); });
  };
  host.sample_set_name = [](rt_sample* sample, const char* name) {
    return guard([&] { static_cast<Sample*>(sample)->set_name(required_text(name, "a name")); });
  };
  host.sample_get = [](const rt_sample* sample, int32_t field, rt_array* out) {
    return guard([&] { *out = describe(static_cast<const Sample*>(sample)->field(field)); });
  };
}

}  // namespace runtime
