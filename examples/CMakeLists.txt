# Each example is one file that uses only the public API.
add_custom_target(examples)
file(GLOB sources CONFIGURE_DEPENDS *.cc)
foreach(source ${sources})
  cmake_path(GET source STEM name)
  add_executable(${name} ${source})
  target_link_libraries(${name} PRIVATE sluice::sluice)
  add_dependencies(examples ${name})
endforeach()
