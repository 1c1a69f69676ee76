# Builds the examples against an installed Braid: cmake -S examples -B out -DCMAKE_PREFIX_PATH=PREFIX
cmake_minimum_required(VERSION 3.16)
project(braid_examples CXX)

find_package(braid REQUIRED)
find_package(Threads REQUIRED)

foreach(name kv_client kv_server page_mover ping_pong)
  add_executable(${name} ${name}.cpp)
  target_link_libraries(${name} PRIVATE braid::braid Threads::Threads)
endforeach()
