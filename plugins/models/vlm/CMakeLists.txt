if(NOT TARGET vlm_inputs)
  return()
endif()
runtime_add_plugin(vlm vlm.cpp config.cpp decoder_config.cpp encoder.cpp image_files.cpp
  json_files.cpp names.cpp params_file.cpp processor_files.cpp rotary.cpp sampler.cpp tokenizer_files.cpp
  vision_config.cpp)
target_link_libraries(vlm PRIVATE components model_keys npy prepared results token_choice vlm_inputs)
