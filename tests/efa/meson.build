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

efa_model_fixture = static_library('efa-model-fixture', 'model.cpp', dependencies: [link_rig_dep, test_support_dep])
efa_test_dep = declare_dependency(link_with: efa_model_fixture, dependencies: [link_rig_dep, test_support_dep])
efa_link_test = executable('efa-link-test', 'link_test.cpp', 'messages_test.cpp', 'rdma_test.cpp', dependencies: efa_test_dep)
efa_descriptors_test = executable('efa-descriptors-test', 'descriptors_test.cpp', dependencies: efa_test_dep)
