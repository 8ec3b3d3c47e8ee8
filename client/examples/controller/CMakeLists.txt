# A project of its own, built against the installed library.
cmake_minimum_required(VERSION 3.20)
project(controller C)

find_package(gpuroll REQUIRED)
add_executable(controller controller.c)
target_link_libraries(controller PRIVATE gpuroll::gpuroll)
