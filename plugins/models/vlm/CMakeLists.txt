if(NOT RUNTIME_IMAGES OR NOT RUNTIME_TOKENIZERS)
  return()
endif()
runtime_add_plugin(vlm vlm.cpp config.cpp decoder_config.cpp encoder.cpp image_files.cpp
  json_files.cpp names.cpp params_file.cpp processor_files.cpp rotary.cpp sampler.cpp tokenizer_files.cpp
  vision_config.cpp)
target_link_libraries(vlm PRIVATE components model_keys npy prepared results sampling runtime::chat)
