# Only programs that use node.hpp need to add braid_dep or core_dep.
test_support = static_library(
  'test-support',
  files('host.cpp', 'node.cpp', 'pattern.cpp', 'rig.cpp', 'run_hosts.cpp'),
  include_directories: internal_includes,
  dependencies: gtest_dep.partial_dependency(compile_args: true, includes: true),
)
test_support_dep = declare_dependency(
  link_with: test_support,
  include_directories: internal_includes,
  dependencies: [gtest_dep, threads_dep],
)

# Apart, because it replaces operator new.
allocation_counter = static_library('allocation-counter', 'allocations.cpp', include_directories: internal_includes)

test(
  'support',
  executable('support-test', 'support_test.cpp', dependencies: test_support_dep),
  suite: 'support',
  timeout: 120,
)
