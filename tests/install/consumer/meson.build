# A user's project, as docs/install.md has it. The test adds the example and subprojects/braid.wrap.
project('consumer', 'cpp', default_options: ['cpp_std=c++20'])

braid_dep = dependency('braid')
executable('ping_pong', 'ping_pong.cpp', dependencies: braid_dep)
