find_package(GTest)
if(NOT TARGET GTest::gmock_main)
  message(STATUS "No GoogleTest and GoogleMock, so no tests")
  return()
endif()
include(GoogleTest)

# The work is done in the library, so optimising the tests would only slow their build.
add_compile_options(-O0)
sluice_headers(tests ABOVE c_api)

file(GLOB support CONFIGURE_DEPENDS support/*.cc)
add_library(sluice_test_support STATIC EXCLUDE_FROM_ALL ${support})
target_link_libraries(sluice_test_support PUBLIC sluice sluice_tests_headers GTest::gmock_main Eigen3::Eigen
                      nlohmann_json::nlohmann_json PkgConfig::Highway)
target_precompile_headers(sluice_test_support PRIVATE <gmock/gmock.h> <chrono> <complex> <filesystem> <mutex> <stop_token>)

# One program a folder.
add_custom_target(tests)
file(GLOB folders CONFIGURE_DEPENDS LIST_DIRECTORIES true RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *)
foreach(folder ${folders})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*_test.cc)
  if(NOT sources)
    continue()
  endif()
  add_executable(${folder}_test EXCLUDE_FROM_ALL ${sources})
  target_link_libraries(${folder}_test PRIVATE sluice_test_support)
  target_precompile_headers(${folder}_test REUSE_FROM sluice_test_support)
  add_dependencies(tests ${folder}_test)
  gtest_discover_tests(${folder}_test DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60 PROPERTIES TIMEOUT 300)
endforeach()

if(TARGET cli_test)
  add_dependencies(cli_test sluice_cli)
  target_compile_definitions(cli_test PRIVATE SLUICE_COMMAND="$<TARGET_FILE:sluice_cli>")
endif()
if(TARGET docs_test)
  target_compile_definitions(docs_test PRIVATE SLUICE_DOCS="${PROJECT_SOURCE_DIR}/docs")
endif()
