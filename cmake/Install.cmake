# The installed tree. The program finds its plugins and templates relative to itself, and the configs
# find their data relative to themselves, so the tree can be moved. sdk/ has rules of its own.

# Copies as they were linked, so that they find LibTorch and the other libraries where the build did.
# install(TARGETS) would drop those paths, and pad the build's with an entry for the current folder.
install(PROGRAMS $<TARGET_FILE:runtime> DESTINATION bin)
get_target_property(parts plugins MANUALLY_ADDED_DEPENDENCIES)
foreach(part ${parts})
  get_target_property(type ${part} TYPE)
  if(type STREQUAL MODULE_LIBRARY)
    get_target_property(folder ${part} LIBRARY_OUTPUT_DIRECTORY)
    file(RELATIVE_PATH folder ${PROJECT_BINARY_DIR} ${folder})
    install(PROGRAMS $<TARGET_FILE:${part}> DESTINATION ${folder})
  endif()
endforeach()

install(DIRECTORY configs data docs examples DESTINATION share/runtime
  REGEX "/examples/[^/]+/(build|runs)$" EXCLUDE)
install(FILES README.md CHANGELOG.md DESTINATION share/runtime)

# The wheel's launcher compares this with the PyTorch that it finds.
if(SKBUILD)
  file(CONFIGURE OUTPUT libtorch.json
    CONTENT [[{"version": "${LibTorch_VERSION}", "cuda": "${CUDAToolkit_VERSION_MAJOR}"}]])
  install(FILES ${PROJECT_BINARY_DIR}/libtorch.json DESTINATION share/runtime)
endif()
