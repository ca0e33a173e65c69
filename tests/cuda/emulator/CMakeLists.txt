# A build of the extension in which the CUDA kernels run on the CPU, under AddressSanitizer.
cmake_minimum_required(VERSION 3.24)
project(ptr_fast_emulated CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
find_package(pybind11 CONFIG REQUIRED)

cmake_path(SET csrc NORMALIZE ${CMAKE_CURRENT_SOURCE_DIR}/../../../csrc)
include_directories(. ${csrc})  # in this order, cuda/platform.cuh is the emulator's

set(bindings attend cuda instruction_sets search softmax tensor)
list(TRANSFORM bindings REPLACE ".+" ${csrc}/bindings/\\0.cpp)
# As one unit, pybind11 is compiled once.
add_library(host OBJECT module.cpp ${bindings} ${csrc}/cpu/runtime.cpp)
set_target_properties(host PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
target_link_libraries(host PRIVATE pybind11::headers Python::Module)

add_library(scheduler OBJECT scheduler.cpp)
target_compile_options(scheduler PRIVATE -O2 -Wall -Wextra -U_FORTIFY_SOURCE)

# Threads change stacks behind the sanitizer's back, so it watches the heap only: tensors, workspaces and shared
# memory. Indices into local arrays are checked against their bounds instead.
set(sanitizers -fsanitize=address,alignment,bounds -fno-sanitize-recover=all)
function(add_kernels name)
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  add_library(${name} OBJECT ${ARGN})
  target_compile_options(${name} PRIVATE -O1 -g1 -fno-strict-aliasing ${sanitizers} --param=asan-stack=0)
endfunction()

function(add_extension name folder)
  pybind11_add_module(${name} NO_EXTRAS)
  set_target_properties(${name} PROPERTIES OUTPUT_NAME _C LIBRARY_OUTPUT_DIRECTORY ${folder})
  target_link_libraries(${name} PRIVATE host scheduler kernels ${ARGN})
  target_link_options(${name} PRIVATE ${sanitizers})
endfunction()

file(GLOB sources CONFIGURE_DEPENDS ${csrc}/cuda/*.cu)
list(FILTER sources EXCLUDE REGEX "/(platform|decode)\\.cu$")
add_kernels(kernels ${sources})
add_kernels(decode ${csrc}/cuda/decode.cu)
add_extension(emulated . decode)

# The same with one index off by one, to show that the tests would notice.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${csrc}/cuda/decode.cu)
file(READ ${csrc}/cuda/decode.cu text)
string(REPLACE "item < p.items" "item <= p.items" text "${text}")
file(CONFIGURE OUTPUT off_by_one.cu CONTENT "${text}" @ONLY)
add_kernels(faulty_decode ${CMAKE_CURRENT_BINARY_DIR}/off_by_one.cu)
add_extension(off_by_one off_by_one faulty_decode)
