# Compiler settings for every target of this project.

if(PROJECT_IS_TOP_LEVEL)
  if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
  endif()
  find_program(SLUICE_CCACHE ccache)
  if(SLUICE_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
    # ccache handles precompiled headers only when told to. With relative paths, checkouts share its results.
    set(CMAKE_CXX_COMPILER_LAUNCHER env CCACHE_SLOPPINESS=pch_defines,time_macros CCACHE_BASEDIR=${PROJECT_SOURCE_DIR}
                                    ${SLUICE_CCACHE})
  endif()
  set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
endif()

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# Programs get -fPIC too, so that they can share the library's precompiled header.
set(CMAKE_CXX_COMPILE_OPTIONS_PIE ${CMAKE_CXX_COMPILE_OPTIONS_PIC})
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
# The hot loops are vectorised explicitly, so -O3 would only add size and build time.
string(REPLACE "-O3" "-O2" CMAKE_CXX_FLAGS_RELEASE "${CMAKE_CXX_FLAGS_RELEASE}")

set(flags -Wall -Wextra -Wno-missing-field-initializers -Wno-sign-compare -Wno-psabi
    -pthread -fno-math-errno -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # GCC 12 raises these inside the standard library, for correct code.
  list(APPEND flags -Wno-restrict -Wno-maybe-uninitialized -Wno-stringop-overflow -Wno-array-bounds)
endif()
if(SLUICE_WERROR)
  list(APPEND flags -Werror)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")  # It raises this inside GCC 12's stable_sort.
    list(APPEND flags -Wno-deprecated-declarations)
  endif()
endif()
if(SLUICE_SANITIZE)
  # The standard library's own checks see an overrun that stays inside an object, as with a small tensor.
  list(APPEND flags -fsanitize=${SLUICE_SANITIZE} -fno-omit-frame-pointer -D_GLIBCXX_ASSERTIONS)
  add_link_options(-fsanitize=${SLUICE_SANITIZE})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${flags}>")
