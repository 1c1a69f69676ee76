ping_pong = executable('ping_pong', 'ping_pong.cpp', dependencies: braid_dep)
