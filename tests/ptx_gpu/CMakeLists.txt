# The very objects of libsluice_cuda.so, with an interpreter for their kernels and the simulated GPU for all the rest.
# SLUICE_GPU_MODULE=build/tests/libsluice_ptx_gpu.so makes any program use it. It is too slow for large models.
file(GLOB stand_ins CONFIGURE_DEPENDS ../simulated_gpu/*.cc)
list(FILTER stand_ins EXCLUDE REGEX "/(sort|driver).cc$")
add_library(sluice_ptx_stand_ins OBJECT EXCLUDE_FROM_ALL ${stand_ins})
# clang-tidy reads these as the simulated GPU compiles them.
set_target_properties(sluice_ptx_stand_ins PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

file(GLOB interpreter CONFIGURE_DEPENDS *.cc)
set_source_files_properties(thread.cc PROPERTIES COMPILE_OPTIONS -frounding-math)
add_library(sluice_ptx_gpu MODULE EXCLUDE_FROM_ALL ${interpreter} $<TARGET_OBJECTS:sluice_ptx_stand_ins> $<TARGET_OBJECTS:sluice_cuda_objects>)
sluice_gpu_module(sluice_ptx_gpu)
foreach(target sluice_ptx_stand_ins sluice_ptx_gpu)
  target_include_directories(${target} SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
  target_link_libraries(${target} PRIVATE sluice_tests_headers Eigen3::Eigen)
endforeach()
foreach(function cudaMalloc cudaFree cudaHostAlloc cudaFreeHost cudaGetLastError)
  target_link_options(sluice_ptx_gpu PRIVATE LINKER:--wrap=${function})
endforeach()
set_target_properties(sluice_ptx_gpu PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests CUDA_RUNTIME_LIBRARY None
                      LINKER_LANGUAGE CXX BUILD_RPATH ${CUDAToolkit_LIBRARY_DIR})  # For NVRTC.
