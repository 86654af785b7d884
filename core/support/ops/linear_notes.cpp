#include "ops/linear_notes.h"

namespace runtime {
namespace {

struct Note : c10::BackendMeta {
  OutputNote output;
  at::Tensor partial_sums;
  int64_t version = 0;
};

// A detached tensor shares the note, and a view has none.
const Note* find_note(const at::Tensor& tensor) {
  return tensor.defined()
             ? dynamic_cast<const Note*>(tensor.unsafeGetTensorImpl()->get_backend_meta())
             : nullptr;
}

Note& new_note(const at::Tensor& tensor) {
  const auto note = c10::make_intrusive<Note>();
  tensor.unsafeGetTensorImpl()->set_backend_meta(note);
  return *note;
}

}  // namespace

void set_note(const at::Tensor& output, OutputNote note) {
  new_note(output).output = note;
}

OutputNote note_of(const at::Tensor& tensor) {
  const Note* note = find_note(tensor);
  return note != nullptr ? note->output : OutputNote{};
}

void set_column_sums(const at::Tensor& gradient, const at::Tensor& partial) {
  Note& note = new_note(gradient);
  note.partial_sums = partial;
  note.version = gradient._version();
}

at::Tensor column_sums(const at::Tensor& gradient) {
  // Autograd adds a second gradient of the same tensor in place.
  const Note* note = find_note(gradient);
  const bool is_current =
      note != nullptr && note->partial_sums.defined() && note->version == gradient._version();
  return (is_current ? note->partial_sums : gradient).sum(0, /*keepdim=*/false, at::kFloat);
}

Tensors split_columns(const at::Tensor& matrix, const std::vector<int64_t>& widths) {
  Tensors parts;
  for (const at::Tensor& part : matrix.split_with_sizes(widths, 1))
    parts.push_back(part.variable_data());
  return parts;
}

at::Tensor joined_in_place(const Tensors& tensors, int64_t dimension) {
  const at::Tensor& first = tensors.front();
  if (!first.defined() || first.numel() == 0) return {};
  std::vector<int64_t> sizes = first.sizes().vec();
  int64_t length = 0;
  for (const at::Tensor& tensor : tensors) {
    if (!tensor.defined() || tensor.dim() != first.dim()) return {};
    sizes[dimension] = tensor.size(dimension);
    if (!tensor.is_alias_of(first) || tensor.dtype() != first.dtype() || tensor.sizes() != sizes ||
        tensor.strides() != first.strides() ||
        tensor.storage_offset() != first.storage_offset() + length * first.stride(dimension))
      return {};
    length += sizes[dimension];
  }
  sizes[dimension] = length;
  // Dense matrices that follow each other are not ranges of columns.
  if (dimension > 0 && length > first.stride(0)) return {};
  return first.variable_data().as_strided(sizes, first.strides());
}

}  // namespace runtime
