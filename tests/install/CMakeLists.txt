# A user's project, for scripts/install-check: with an installed sluice, or with SLUICE_URL, one that it fetches.
cmake_minimum_required(VERSION 3.25)
project(user LANGUAGES CXX)

if(SLUICE_URL)
  include(FetchContent)
  FetchContent_Declare(sluice GIT_REPOSITORY ${SLUICE_URL} GIT_TAG ${SLUICE_TAG})
  FetchContent_MakeAvailable(sluice)
  if(TARGET tests OR TARGET examples)
    message(FATAL_ERROR "A fetched sluice must offer no tests or examples")
  endif()
else()
  find_package(sluice 0.1 REQUIRED)
endif()

add_executable(tutorial tutorial.cc)
target_link_libraries(tutorial PRIVATE sluice::sluice)
