# Tests in the suite 'full' run only under `scripts/test --full`.
rigs = meson.current_source_dir() / 'rigs'
gtest_pch = meson.current_source_dir() / 'gtest_pch.hpp'

subdir('support')
subdir('unit')
subdir('sim')
subdir('planted')
subdir('link')
subdir('endpoint')
subdir('habits')
subdir('ofi')
subdir('mpi')
subdir('group')
subdir('tools')
subdir('stat')

# Each link runs the suites above on its own rig, and adds what is special to it.
subdir('udp')
subdir('shm')
subdir('dpdk')
subdir('verbs')
subdir('gpu-model')
subdir('efa-model')
subdir('efa')

# These use all that is built above.
subdir('memory')
subdir('gpu')
subdir('sanitizers')
subdir('fuzz')
subdir('soak')
subdir('chaos')
subdir('install')
subdir('compat')
subdir('docs')
