cmake_minimum_required(VERSION 3.18)
project(torch C)

if(NOT EXISTS ${CMAKE_SOURCE_DIR}/third_party/gloo/README)
  message(FATAL_ERROR "third_party/gloo was not fetched")
endif()

if("$ENV{USE_CUDA}")
  set(flags $ENV{TORCH_CUDA_ARCH_LIST})
  list(TRANSFORM flags REPLACE "(.*)\\.(.)" "-gencode=arch=compute_\\1\\2,code=sm_\\1\\2")
  file(WRITE ${CMAKE_BINARY_DIR}/kernel.cu "__global__ void clear(float* v) { v[0] = 0; }")
  add_custom_target(kernel ALL nvcc --fatbin ${flags} kernel.cu)
  install(FILES ${CMAKE_BINARY_DIR}/kernel.fatbin DESTINATION torch)
endif()

add_library(answer SHARED answer.c)
file(WRITE ${CMAKE_BINARY_DIR}/built_with.json "{
  \"cuda\": \"$ENV{USE_CUDA}\", \"architectures\": \"$ENV{TORCH_CUDA_ARCH_LIST}\",
  \"tests\": \"$ENV{BUILD_TEST}\", \"jobs\": \"$ENV{MAX_JOBS}\"}")
install(TARGETS answer DESTINATION torch)
install(FILES ${CMAKE_BINARY_DIR}/built_with.json DESTINATION torch)
install(FILES package.py DESTINATION torch RENAME __init__.py)
