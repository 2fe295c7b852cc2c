add_executable(sluice_scaling scaling/main.cc)
target_link_libraries(sluice_scaling PRIVATE sluice)
set_target_properties(sluice_scaling PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

find_package(benchmark QUIET)
if(NOT benchmark_FOUND)
  return()
endif()

file(GLOB sources CONFIGURE_DEPENDS *.cc)
add_executable(sluice_bench ${sources})
target_link_libraries(sluice_bench PRIVATE sluice benchmark::benchmark_main)
set_target_properties(sluice_bench PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
