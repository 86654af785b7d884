runtime_add_plugin(wandb wandb.cpp)
target_link_libraries(wandb PRIVATE nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/wandb_bridge.py
  ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/../wandb_bridge.py SYMBOLIC)
install(FILES wandb_bridge.py DESTINATION lib/runtime)
