# libsluice_mpi.so, which is built where there is an MPI library.

set_source_files_properties(distributed/world/mpi_loader.cc distributed/mpi/module.cc
                            PROPERTIES COMPILE_DEFINITIONS SLUICE_VERSION="${PROJECT_VERSION}")
if(NOT SLUICE_MPI)
  return()
endif()
find_package(MPI 3 QUIET COMPONENTS C)
if(NOT MPI_C_FOUND)
  message(STATUS "No MPI, so no module for distributed training")
  return()
endif()

add_library(sluice_mpi MODULE distributed/mpi/module.cc)
target_link_libraries(sluice_mpi PRIVATE sluice sluice_distributed_world_headers MPI::MPI_C)
target_compile_definitions(sluice_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
sluice_exports(sluice_mpi distributed/mpi/exports.map)
