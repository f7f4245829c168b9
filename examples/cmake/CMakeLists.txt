cmake_minimum_required(VERSION 3.18)
project(example NONE)
enable_testing()

# Each test gets a fabric of its own, so `ctest -j` is safe even if they use the same ports.
find_program(SOFTIB softib REQUIRED)
foreach(name first second)
  add_test(NAME ${name} COMMAND ${SOFTIB} run --require-traffic -- ${CMAKE_SOURCE_DIR}/../ping.sh)
endforeach()
