# scripts/packages.sh lists the Debian packages that provide these.

find_package(Threads REQUIRED)
find_package(Protobuf REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(Eigen3 3.4 REQUIRED NO_MODULE)
find_package(CLI11 REQUIRED)
find_package(GIF REQUIRED)
find_library(FARMHASH_LIBRARY farmhash REQUIRED)
find_library(ISAL_LIBRARY isal REQUIRED)
find_library(SLEEF_LIBRARY sleef REQUIRED)
# Debian 12 ships this one header only as part of gemmi-dev.
find_path(POCKETFFT_INCLUDE_DIR pocketfft_hdronly.h PATH_SUFFIXES pocketfft gemmi/third_party REQUIRED)
find_path(ICU_INCLUDE_DIR unicode/utf8.h REQUIRED)  # For its macros alone, so none of ICU is linked.

find_package(PkgConfig REQUIRED)
pkg_check_modules(Highway REQUIRED IMPORTED_TARGET libhwy)
pkg_check_modules(RE2 REQUIRED IMPORTED_TARGET re2)
pkg_check_modules(FileFormats REQUIRED IMPORTED_TARGET zlib snappy libzip libpng libjpeg)
