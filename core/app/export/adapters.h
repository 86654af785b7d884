// Adds to a LoRA export what PEFT's tensor names alone do not cover.
#pragma once

#include "export/files.h"

namespace runtime {

// Removes kAdapterNotes from the files and applies it: tied tensors get their second names, and
// diffusers gets a copy in its format.
void apply_adapter_notes(ExportContents& contents);

}  // namespace runtime
