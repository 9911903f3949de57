cmake_minimum_required(VERSION 3.18)
# CMake 4 refuses this.
cmake_policy(SET CMP0026 OLD)
project(paddle C)

option(WITH_GPU "" OFF)
option(WITH_DISTRIBUTE "" OFF)
option(WITH_TESTING "" OFF)
option(WITH_NCCL "" ON)
set(PY_VERSION 3.8 CACHE STRING "")
set(CUDA_ARCH_NAME Auto CACHE STRING "")

# A trap: this stays in the cache when a later build is for GPUs.
if(NOT WITH_GPU)
  set(WITH_NCCL OFF CACHE STRING "" FORCE)
endif()

# A trap: any name but Manual throws the list away, and Auto with no GPU means all of them.
if(NOT CUDA_ARCH_NAME STREQUAL "Manual")
  unset(CUDA_ARCH_BIN CACHE)
  set(CUDA_ARCH_BIN "60 70 75 80 90")
endif()
message(STATUS "Architectures: ${CUDA_ARCH_BIN}")

# A trap: the version is a minimum, and a venv has no headers, so the system's would be taken.
find_package(PythonInterp ${PY_VERSION} REQUIRED)
find_package(PythonLibs ${PY_VERSION} REQUIRED)
execute_process(COMMAND ${PYTHON_EXECUTABLE} -c "import google.protobuf, wheel, six, yaml" RESULT_VARIABLE missing)
find_program(PATCHELF patchelf)
if(missing OR NOT PATCHELF)
  message(FATAL_ERROR "a prerequisite is missing")
endif()

if(WITH_GPU)
  set(kernels ${CUDA_ARCH_BIN})
endif()
add_library(answer SHARED answer.c)
set(wheel ${CMAKE_BINARY_DIR}/python/dist/paddlepaddle-1.0-py3-none-any.whl)
add_custom_command(
  OUTPUT ${wheel}
  COMMAND ${PATCHELF} --set-rpath "$ORIGIN" $<TARGET_FILE:answer>
  COMMAND ${PYTHON_EXECUTABLE} ${CMAKE_SOURCE_DIR}/pack.py python/dist paddlepaddle paddle
          $<TARGET_FILE:answer> "architectures=${CUDA_ARCH_BIN}" gpu=${WITH_GPU}
          distribute=${WITH_DISTRIBUTE} "generator=${CMAKE_GENERATOR}" nccl=${WITH_NCCL}
          testing=${WITH_TESTING} headers=${PYTHONLIBS_VERSION_STRING} "kernels=${kernels}"
  DEPENDS answer ${CMAKE_BINARY_DIR}/CMakeCache.txt
  VERBATIM)
add_custom_target(paddle_python ALL DEPENDS ${wheel})
