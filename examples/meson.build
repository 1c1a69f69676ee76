ping_pong = executable('ping_pong', 'ping_pong.cpp', dependencies: braid_dep)
foreach name : ['kv_client', 'kv_server', 'page_mover']
  executable(name, name + '.cpp', dependencies: [braid_dep, threads_dep])
endforeach
if braid_group_dep.found()
  ring = executable('ring', 'ring.cpp', dependencies: braid_group_dep)
endif
