#pragma once

#include "config.h"

namespace vlm {

// Reads the files of the tokenizer and the image processor, publishes them to datasets as
// properties, and adds them to the export. If the tokenizer lacks the image tokens, this adds them
// and updates `config` with their ids and the larger vocabulary.
void read_processor_files(language::Model& model, Config& config);

}  // namespace vlm
