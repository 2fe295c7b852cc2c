find_package(GTest)
if(NOT TARGET GTest::gmock_main)
  message(STATUS "No GoogleTest and GoogleMock, so no tests")
  return()
endif()
include(GoogleTest)

sluice_headers(tests ABOVE c_api gpu)
add_subdirectory(simulated_gpu)
if(SLUICE_PTX_GPU AND TARGET sluice_cuda)
  add_subdirectory(ptx_gpu)
endif()

# The work is done in the library, so optimising the tests would only slow their build.
add_compile_options(-O0)

file(GLOB support CONFIGURE_DEPENDS support/*.cc)
add_library(sluice_test_support STATIC EXCLUDE_FROM_ALL ${support})
target_link_libraries(sluice_test_support PUBLIC sluice sluice_tests_headers GTest::gmock_main Eigen3::Eigen
                      nlohmann_json::nlohmann_json PkgConfig::Highway)
target_precompile_headers(sluice_test_support PRIVATE <gmock/gmock.h> <chrono> <complex> <filesystem> <mutex> <stop_token>)

set(timeout 300)
if(SLUICE_SANITIZE)
  set(timeout 3600)
endif()

# One program a folder, named for the last part of its path.
add_custom_target(tests)
file(GLOB paths CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} * */*)
foreach(path ${paths})
  if(NOT IS_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/${path})
    continue()
  endif()
  file(GLOB sources CONFIGURE_DEPENDS ${path}/*_test.cc)
  if(NOT sources)
    continue()
  endif()
  cmake_path(GET path FILENAME folder)
  add_executable(${folder}_test EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${folder}_test PRIVATE sluice_test_support)
  target_precompile_headers(${folder}_test REUSE_FROM sluice_test_support)
  add_dependencies(tests ${folder}_test)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT ${timeout} ENVIRONMENT CUDA_VISIBLE_DEVICES=-1)
endforeach()

target_sources(properties_test PRIVATE properties/op_case.cc)
set_source_files_properties(faults/load_test.cc properties/limits_test.cc session/requests_test.cc
                            session/stored_weights_test.cc
                            PROPERTIES COMPILE_DEFINITIONS SLUICE_SANITIZE="${SLUICE_SANITIZE}")

# The fuzzers' targets are ordinary code, which fuzz_test runs in every build.
add_library(sluice_fuzz_targets OBJECT EXCLUDE_FROM_ALL fuzz/data.cc fuzz/graph.cc fuzz/model.cc fuzz/mutate.cc)
target_link_libraries(sluice_fuzz_targets PUBLIC sluice_test_support)
target_precompile_headers(sluice_fuzz_targets REUSE_FROM sluice_test_support)
target_link_libraries(fuzz_test PRIVATE sluice_fuzz_targets PkgConfig::FileFormats)
foreach(target data graph model)
  add_executable(fuzz_${target} EXCLUDE_FROM_ALL fuzz/main.cc)
  target_link_libraries(fuzz_${target} PRIVATE sluice_fuzz_targets)
  target_compile_definitions(fuzz_${target} PRIVATE SLUICE_FUZZ_TARGET="${target}")
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
endforeach()

# These run once more, with the simulated GPU as every session's default device.
foreach(folder gradients linalg model nn ops optimizers session train)
  add_test(NAME SimulatedGpu.${folder} COMMAND ${folder}_test --gtest_brief=1)
  set_tests_properties(SimulatedGpu.${folder} PROPERTIES TIMEOUT ${timeout}
                       ENVIRONMENT "SLUICE_GPU_MODULE=$<TARGET_FILE:sluice_simulated_gpu>;CUDA_VISIBLE_DEVICES=0;SLUICE_DEVICE=gpu;XDG_CACHE_HOME=${CMAKE_CURRENT_BINARY_DIR}/cache")
endforeach()

if(TARGET sluice_ptx_gpu)
  # The kernels' tests run on the real PTX too: first that of the built-in kernels, and then what NVRTC makes.
  add_dependencies(gpu_test sluice_ptx_gpu)
  target_compile_definitions(gpu_test PRIVATE SLUICE_PTX_GPU="$<TARGET_FILE:sluice_ptx_gpu>")
  foreach(compile never always)
    add_test(NAME PtxGpu.compile_${compile} COMMAND gpu_test --gtest_brief=1 --gtest_filter=GpuKernels.*:GpuFusions.*:GpuTraining.*)
    set_tests_properties(PtxGpu.compile_${compile} PROPERTIES TIMEOUT 1800 ENVIRONMENT
                         "SLUICE_TEST_GPU_MODULE=$<TARGET_FILE:sluice_ptx_gpu>;SLUICE_GPU_COMPILE=${compile}")
  endforeach()
endif()

add_dependencies(gpu_test sluice_cli sluice_simulated_gpu sluice_module_without_cudnn)
target_compile_definitions(gpu_test PRIVATE
  SLUICE_COMMAND="$<TARGET_FILE:sluice_cli>" SLUICE_SIMULATED_GPU="$<TARGET_FILE:sluice_simulated_gpu>"
  SLUICE_MODULE_WITHOUT_CUDNN="$<TARGET_FILE:sluice_module_without_cudnn>"
  SLUICE_ABSENT_CUDNN="$<TARGET_FILE:sluice_absent_cudnn>")

# Without Open MPI, whose mpirun they know, the tests that need ranks are skipped.
add_dependencies(distributed_test sluice_cli sluice_simulated_gpu)
if(TARGET sluice_mpi AND MPIEXEC_EXECUTABLE)
  execute_process(COMMAND ${MPIEXEC_EXECUTABLE} --version OUTPUT_VARIABLE mpirun_version ERROR_QUIET)
endif()
if(mpirun_version MATCHES "Open ?(MPI|RTE)")
  add_dependencies(distributed_test sluice_mpi)
  set(mpirun ${MPIEXEC_EXECUTABLE})
endif()
target_compile_definitions(distributed_test PRIVATE SLUICE_MPIRUN="${mpirun}"
  SLUICE_COMMAND="$<TARGET_FILE:sluice_cli>" SLUICE_SIMULATED_GPU="$<TARGET_FILE:sluice_simulated_gpu>")

if(TARGET cli_test)
  add_library(sluice_foreign_protobuf MODULE EXCLUDE_FROM_ALL cli/foreign_protobuf.cc)
  add_dependencies(cli_test sluice_cli sluice_foreign_protobuf)
  target_compile_definitions(cli_test PRIVATE
    SLUICE_COMMAND="$<TARGET_FILE:sluice_cli>" SLUICE_FOREIGN_PROTOBUF="$<TARGET_FILE:sluice_foreign_protobuf>")
  if(TARGET soft_shrink)
    add_dependencies(cli_test soft_shrink)
    target_compile_definitions(cli_test PRIVATE SLUICE_PLUGIN="$<TARGET_FILE:soft_shrink>")
  endif()
endif()
add_dependencies(faults_test sluice_cli)
target_compile_definitions(faults_test PRIVATE SLUICE_COMMAND="$<TARGET_FILE:sluice_cli>"
                                               SLUICE_STORED="${CMAKE_CURRENT_SOURCE_DIR}/faults/stored")
if(TARGET docs_test)
  target_compile_definitions(docs_test PRIVATE SLUICE_DOCS="${PROJECT_SOURCE_DIR}/docs")
endif()
