# The GPU module's own sources, compiled for the host against stand-ins for NVIDIA's libraries. It is never installed.
# SLUICE_GPU_MODULE=build/tests/libsluice_simulated_gpu.so makes any program use it.
file(GLOB_RECURSE module CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/gpu/*.cc ${PROJECT_SOURCE_DIR}/gpu/*.cu)
list(FILTER module EXCLUDE REGEX "/sort.cu$")
set_source_files_properties(${module} PROPERTIES LANGUAGE CXX)
file(GLOB stand_ins CONFIGURE_DEPENDS *.cc)

add_library(sluice_simulated_gpu MODULE EXCLUDE_FROM_ALL ${module} ${stand_ins})
sluice_gpu_sources(sluice_simulated_gpu "the simulated GPU")
sluice_gpu_module(sluice_simulated_gpu)
target_include_directories(sluice_simulated_gpu PRIVATE include)
target_link_libraries(sluice_simulated_gpu PRIVATE sluice_tests_headers Eigen3::Eigen)
target_precompile_headers(sluice_simulated_gpu REUSE_FROM sluice_precompiled)
set_target_properties(sluice_simulated_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests)

# A module that needs a cuDNN which isn't on the library path.
file(CONFIGURE OUTPUT empty.cc CONTENT "")
add_library(sluice_absent_cudnn SHARED EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
set_target_properties(sluice_absent_cudnn PROPERTIES OUTPUT_NAME cudnn SOVERSION 99)
add_library(sluice_module_without_cudnn MODULE EXCLUDE_FROM_ALL ${CMAKE_CURRENT_BINARY_DIR}/empty.cc)
target_link_libraries(sluice_module_without_cudnn PRIVATE -Wl,--no-as-needed sluice_absent_cudnn)
set_target_properties(sluice_module_without_cudnn PROPERTIES SKIP_BUILD_RPATH ON)
