# Builds the examples against an installed gcoll:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
cmake_minimum_required(VERSION 3.13)
project(gcoll_examples C)

find_package(gcoll 0.3 REQUIRED)

foreach(example hello halo survive transpose)
    add_executable(${example} ${example}.c)
    target_link_libraries(${example} PRIVATE gcoll::gcoll m)
endforeach()

include(CheckLanguage)
check_language(Fortran)
if(CMAKE_Fortran_COMPILER)
    enable_language(Fortran)
    add_executable(heat heat.f90 ${gcoll_FORTRAN_SOURCE})
    target_link_libraries(heat PRIVATE gcoll::gcoll)
endif()
