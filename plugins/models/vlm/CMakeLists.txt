if(NOT RUNTIME_IMAGES OR NOT RUNTIME_TOKENIZERS)
  return()
endif()
set(families clip dots1 llama mistral mixtral pixtral qwen2 qwen2_5_vl qwen2_moe qwen2_vl qwen3
  qwen3_moe qwen3_vl qwen3_vl_moe siglip vit)
list(TRANSFORM families REPLACE .+ families/\\0.cpp)
runtime_add_plugin(vlm vlm.cpp config.cpp decoder_config.cpp json_files.cpp names.cpp
  params_file.cpp pixel_files.cpp processor_files.cpp rotary.cpp
  experts/expert_config.cpp experts/mixture.cpp experts/stored.cpp
  llava/config.cpp llava/encoder.cpp llava/encoder_config.cpp llava/image_files.cpp llava/llava.cpp
  qwen/grids.cpp qwen/preprocessing.cpp qwen/qwen_vl.cpp qwen/tower.cpp ${families})
target_include_directories(vlm PRIVATE .)
target_link_libraries(vlm PRIVATE components language)
