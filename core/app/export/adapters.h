// What a LoRA run's export has besides PEFT's own names for its tensors.
#pragma once

#include "export/files.h"

namespace runtime {

// Takes the notes of model/lora_files.h out of the files, and follows them: tied tensors get their
// second names, and diffusers its own copy.
void apply_adapter_notes(ExportContents& contents);

}  // namespace runtime
