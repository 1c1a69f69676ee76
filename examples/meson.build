ping_pong = executable('ping_pong', 'ping_pong.cpp', dependencies: braid_dep)
if braid_group_dep.found()
  ring = executable('ring', 'ring.cpp', dependencies: braid_group_dep)
endif
