if(NOT RUNTIME_IMAGES OR NOT RUNTIME_TOKENIZERS)
  return()
endif()
runtime_add_plugin(flux_controlnet flux_controlnet.cpp clip.cpp config.cpp inputs.cpp names.cpp
  preparer.cpp sampler.cpp t5.cpp tower.cpp vae.cpp)
target_link_libraries(flux_controlnet PRIVATE autoencoder components model_keys prepared results
  runtime::captions runtime::images)
