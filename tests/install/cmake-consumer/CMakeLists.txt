# A user's project, as docs/install.md has it. The test gives EXAMPLES.
cmake_minimum_required(VERSION 3.16)
project(consumer CXX)

find_package(braid ${VERSION} REQUIRED ${COMPONENTS})

add_executable(ping_pong ${EXAMPLES}/ping_pong.cpp)
target_link_libraries(ping_pong PRIVATE braid::braid)

if(TARGET braid::group)
  add_executable(ring ${EXAMPLES}/ring.cpp)
  target_link_libraries(ring PRIVATE braid::group)
endif()
