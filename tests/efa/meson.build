if not efa_dep.found()
  subdir_done()
endif

efa_rings_test = executable('efa-rings-test', 'rings_test.cpp', include_directories: internal_includes, dependencies: gtest_dep)
test('efa rings', efa_rings_test, suite: 'efa', timeout: 120)

# Built only so that the linters see it; check-barriers compiles it for itself.
static_library('efa-ring-operations', 'ring_operations.cpp', include_directories: internal_includes)
foreach cpu : ['arm64', host_machine.cpu_family() == 'x86_64' ? 'x86-64' : []]
  test('efa barriers on ' + cpu, find_program('check-barriers'), args: cpu, suite: 'efa', timeout: 300)
endforeach
