# Defines the installed tree, apart from the SDK, whose rules are in sdk/. The tree can be moved, since
# the program finds its plugins and templates by relative paths, as the configs do their data.

# Binaries are copied unchanged, so that their RPATH still finds LibTorch and the other libraries.
# install(TARGETS) would strip the RPATH, and would add the current folder to that of the build.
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

set(shared_folders configs data docs examples)
install(DIRECTORY ${shared_folders} DESTINATION share/runtime
  REGEX "/examples/[^/]+/(build|runs)$" EXCLUDE)
install(FILES README.md CHANGELOG.md DESTINATION share/runtime)
# The manual's recipes use these scripts to make their data.
install(FILES tools/circles.py tools/fashion_mnist.py tools/garments.py tools/localisation.py
  tools/motion.py
  DESTINATION share/runtime/tools)

# These links give the build folder the same share/runtime/ as an installed tree.
foreach(name ${shared_folders} tools README.md CHANGELOG.md)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${name} ${PROJECT_BINARY_DIR}/share/runtime/${name} SYMBOLIC)
endforeach()

# The wheel's launcher compares this with the PyTorch that it finds.
if(SKBUILD)
  file(CONFIGURE OUTPUT libtorch.json
    CONTENT [[{"version": "${LibTorch_VERSION}", "cuda": "${CUDAToolkit_VERSION_MAJOR}"}]])
  install(FILES ${PROJECT_BINARY_DIR}/libtorch.json DESTINATION share/runtime)
endif()
