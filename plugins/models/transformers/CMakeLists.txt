if(NOT TARGET language)
  return()
endif()
# The tracer and the plugin share one list of the operators that a graph may hold.
set(operators ${CMAKE_CURRENT_SOURCE_DIR}/tracer/runtime_tracer/operators.txt)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${operators})
file(STRINGS ${operators} names)
list(JOIN names " " names)
runtime_add_shared_code(traced_graph graph.cpp argument.cpp)
target_compile_definitions(traced_graph PRIVATE ALLOWED_OPERATORS=" ${names} ")
target_link_libraries(traced_graph PUBLIC runtime::tokenizers)

runtime_add_plugin(transformers transformers.cpp config.cpp generation.cpp interpreter.cpp
  tracing.cpp)
target_link_libraries(transformers PRIVATE traced_graph language ${CMAKE_DL_LIBS})

file(MAKE_DIRECTORY ${CMAKE_LIBRARY_OUTPUT_DIRECTORY})
file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/tracer ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/../tracer
  SYMBOLIC)
install(DIRECTORY tracer DESTINATION lib/runtime PATTERN __pycache__ EXCLUDE)
