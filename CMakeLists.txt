cmake_minimum_required(VERSION 3.24)
project(ptr_fast NONE)

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  unset(CMAKE_CXX_COMPILER CACHE)  # look again next time
  message(FATAL_ERROR "ptr_fast needs a C++17 compiler and found none. "
    "Install g++ or clang++ (on Debian: apt install g++), or name one in the variable CXX.")
endif()
enable_language(CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
include_directories(csrc)
add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra>")
# The tour search joins comparisons with | to avoid branches.
add_compile_options("$<$<COMPILE_LANG_AND_ID:CXX,Clang>:-Wno-bitwise-instead-of-logical>")

find_package(Threads REQUIRED)
include(CheckLibraryExists)
check_library_exists(gomp GOMP_parallel "" HAS_LIBGOMP)

# The CPU kernels: one set of sources, compiled for each instruction set into its own namespace.
add_library(cpu_kernels STATIC csrc/cpu/runtime.cpp csrc/cpu/dispatch.cpp)
target_link_libraries(cpu_kernels PUBLIC Threads::Threads)
if(HAS_LIBGOMP)
  target_compile_definitions(cpu_kernels PRIVATE PTR_FAST_LIBGOMP)
  target_link_libraries(cpu_kernels PUBLIC gomp)
else()
  message(WARNING "libgomp was not found, so the CPU kernels will use one thread.")
endif()
file(GLOB kernel_sources CONFIGURE_DEPENDS csrc/cpu/*.cpp)
list(FILTER kernel_sources EXCLUDE REGEX "/(runtime|dispatch)\\.cpp$")

function(add_instruction_set name lanes)
  string(TOUPPER ${name} upper)
  add_library(cpu_${name} OBJECT ${kernel_sources})
  target_compile_definitions(cpu_${name} PRIVATE
    PTR_FAST_ISA=${name} PTR_FAST_ISA_NAME="${name}" PTR_FAST_LANES=${lanes} PTR_FAST_${upper})
  target_compile_options(cpu_${name} PRIVATE -ffp-contract=fast -Wno-psabi ${ARGN})
  if(lanes GREATER 4)
    # Interleaves the long chains of tanh, which GCC otherwise emits one after another on x86.
    target_compile_options(cpu_${name} PRIVATE "$<$<CXX_COMPILER_ID:GNU>:-fschedule-insns;-fsched-pressure>")
  endif()
  target_sources(cpu_kernels PRIVATE $<TARGET_OBJECTS:cpu_${name}>)
endfunction()

add_instruction_set(baseline 4)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64|amd64")
  add_instruction_set(avx2 8 -mavx2 -mfma -mf16c -mtune=haswell)
  # GCC 12 warns about the undefined vectors inside its own AVX-512 headers.
  add_instruction_set(avx512 16 -mavx512f -mavx512vl -mavx512bw -mavx512dq -mfma -mf16c
    $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized>)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  add_instruction_set(neon 4)
endif()

# The kernels without Python, for other architectures under qemu.
if(PTR_FAST_DRIVER)
  add_instruction_set(portable16 16)
  add_executable(driver tests/native/driver.cpp)
  target_link_libraries(driver PRIVATE cpu_kernels)
  return()
endif()

include(cmake/cuda.cmake)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB module_sources CONFIGURE_DEPENDS csrc/bindings/*.cpp csrc/tsp/*.cpp)
pybind11_add_module(_C NO_EXTRAS ${module_sources})
target_link_libraries(_C PRIVATE cpu_kernels cuda_kernels)
