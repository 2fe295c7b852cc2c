# Each example is one file that uses only the public API.
add_custom_target(examples)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE sluice::sluice)
  add_dependencies(examples ${name})
endforeach()

# A plug-in for `sluice --plugin`.
add_library(soft_shrink MODULE plugin/soft_shrink.cc)
target_link_libraries(soft_shrink PRIVATE sluice::sluice)
set_target_properties(soft_shrink PROPERTIES PREFIX "")
add_dependencies(examples soft_shrink)
