#pragma once

#include "config.h"

namespace vlm {

// Reads the files of the tokenizer and the image processor, hands them to datasets as properties,
// and adds them to the export. A tokenizer that lacks the image tokens gets them, and `config` then
// has their ids and rows.
void read_processor_files(rt::Model& model, const rt::Blueprint& blueprint, Config& config);

}  // namespace vlm
