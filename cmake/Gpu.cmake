# libsluice_cuda.so, which is built where there is a CUDA toolkit with cuDNN 9.

sluice_headers(gpu ABOVE ops)

# The text of the headers that NVRTC compiles kernels against.
set(embedded "")
foreach(header gpu/launch/grid.cuh gpu/launch/qualifiers.h gpu/tasks/bare_formulas.h gpu/tasks/form.h gpu/tasks/pieces.h
               ops/math/formulas-inl.h)
  file(READ ${PROJECT_SOURCE_DIR}/${header} text)
  string(APPEND embedded "{\"${header}\", R\"sluice(${text})sluice\"},\n")
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${header})
endforeach()
file(WRITE ${PROJECT_BINARY_DIR}/gpu_task_headers.new "${embedded}")
file(COPY_FILE ${PROJECT_BINARY_DIR}/gpu_task_headers.new ${PROJECT_BINARY_DIR}/generated/gpu_task_headers.inc ONLY_IF_DIFFERENT)

# What the sources need, for the real module and for the tests' simulated one.
function(sluice_gpu_sources name architectures)
  target_link_libraries(${name} PRIVATE sluice_gpu_headers)
  set_source_files_properties(${PROJECT_SOURCE_DIR}/gpu/runtime/diagnosis.cc ${PROJECT_SOURCE_DIR}/gpu/module.cc
    PROPERTIES COMPILE_DEFINITIONS "SLUICE_VERSION=\"${PROJECT_VERSION}\";SLUICE_CUDA_ARCHITECTURES=\"${architectures}\"")
endfunction()

function(sluice_gpu_module name)
  target_link_libraries(${name} PRIVATE sluice ${CMAKE_DL_LIBS})
  sluice_exports(${name} gpu/exports.map)
endfunction()

if(NOT SLUICE_CUDA)
  return()
endif()
find_package(CUDAToolkit 12 QUIET)
if(CUDAToolkit_FOUND)
  find_path(CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDAToolkit_INCLUDE_DIRS} PATH_SUFFIXES include)
  find_library(CUDNN_LIBRARY cudnn HINTS ${CUDAToolkit_LIBRARY_DIR} PATH_SUFFIXES lib)
endif()
if(NOT CUDAToolkit_FOUND OR NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "No CUDA toolkit (12 or newer) with cuDNN 9, so no GPU module")
  return()
endif()

if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES AND NOT DEFINED ENV{CUDAARCHS})
  set(architectures 75-real 80-real 90-real 100-real 120)
  if(CUDAToolkit_VERSION VERSION_LESS 12.8)
    set(architectures 75-real 80-real 90)
  endif()
  if(CUDAToolkit_VERSION VERSION_LESS 13)
    list(PREPEND architectures 50-real 60-real 70-real)
  endif()
  set(CMAKE_CUDA_ARCHITECTURES ${architectures})
endif()
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
set(CMAKE_CUDA_COMPILER_LAUNCHER ${CMAKE_CXX_COMPILER_LAUNCHER})
enable_language(CUDA)
# CMake learnt these in 3.25.2, and Debian 12 has 3.25.1.
set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/gpu/*.cc ${PROJECT_SOURCE_DIR}/gpu/*.cu)
add_library(sluice_cuda_objects OBJECT ${sources})
list(JOIN CMAKE_CUDA_ARCHITECTURES ", " architectures)
string(REPLACE "-real" "" architectures "${architectures}")
sluice_gpu_sources(sluice_cuda_objects "${architectures}")
target_include_directories(sluice_cuda_objects SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_INCLUDE_DIR})
target_precompile_headers(sluice_cuda_objects REUSE_FROM sluice_precompiled)
# As on the CPU, subnormals are flushed, and a product is fused with a sum only where the source asks.
set(flags --extended-lambda --expt-relaxed-constexpr --ftz=true --fmad=false)
# nvcc's warnings about host code that is called from a kernel mark silently wrong programs.
list(APPEND flags -Werror=all-warnings)
if(SLUICE_PTX_GPU)
  list(APPEND flags --no-compress)
else()
  list(APPEND flags -Xfatbin=-compress-all)
endif()
if(CUDAToolkit_VERSION VERSION_LESS 13)  # Old cards are the reason to build with it.
  list(APPEND flags -Wno-deprecated-gpu-targets)
endif()
target_compile_options(sluice_cuda_objects PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:${flags}>")
# clang-tidy reads these sources as the simulated GPU compiles them.
set_target_properties(sluice_cuda_objects PROPERTIES CUDA_STANDARD 20 EXPORT_COMPILE_COMMANDS OFF)

add_library(sluice_cuda MODULE $<TARGET_OBJECTS:sluice_cuda_objects>)
sluice_gpu_module(sluice_cuda)
set_target_properties(sluice_cuda PROPERTIES CUDA_RUNTIME_LIBRARY None LINKER_LANGUAGE CXX)

# cuDNN would load its parts on first use, and end the process if one were missing. Linked, they fail the module's load.
cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
set(parts graph ops cnn)
list(TRANSFORM parts REPLACE ".+" "${cudnn_folder}/libcudnn_\\0.so")
target_link_libraries(sluice_cuda PRIVATE CUDA::cudart_static CUDA::cublasLt ${CUDNN_LIBRARY}
                      -Wl,--push-state,--no-as-needed ${parts} -Wl,--pop-state)
