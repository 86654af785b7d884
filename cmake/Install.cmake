# The installed tree. The program finds its plugins and templates relative to itself, and the configs
# find their data relative to themselves, so the tree can be moved. sdk/ has rules of its own.

# Copies as they were linked, so that they find LibTorch and the other libraries where the build did.
# install(TARGETS) would drop those paths, and pad the build's with an entry for the current folder.
install(PROGRAMS $<TARGET_FILE:runtime> DESTINATION bin)
get_target_property(parts plugins MANUALLY_ADDED_DEPENDENCIES)
foreach(part ${parts})
  get_target_property(type ${part} TYPE)
  if(type STREQUAL MODULE_LIBRARY)
    install(PROGRAMS $<TARGET_FILE:${part}> DESTINATION lib/runtime/plugins)
  endif()
endforeach()

install(DIRECTORY configs data docs examples DESTINATION share/runtime
  REGEX "/examples/[^/]+/(build|runs)$" EXCLUDE)
install(FILES README.md DESTINATION share/runtime)
