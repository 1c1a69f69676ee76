test(
  'memory-cache',
  executable('memory-cache-test', 'cache_test.cpp', dependencies: [core_dep, test_support_dep], override_options: ['optimization=0']),
  suite: 'memory',
  timeout: 120,
)

if not verbs_dep.found()
  subdir_done()
endif

# It links the archive, so that tests/planted can replace a part of that.
memory_test = executable(
  'memory-test',
  files('counts_test.cpp', 'limits_test.cpp', 'staleness_test.cpp', '../endpoint/scene.cpp'),
  link_with: shm_support,
  dependencies: [core_dep, test_support_dep],
  override_options: ['optimization=0'],
)

test(
  'memory-verbs',
  find_program(rigs / 'softroce'),
  args: ['--loss', '0', '--reorder', '0', '--', memory_test],
  suite: ['memory', 'verbs'],
  priority: 1,
  timeout: 700,
)

test(
  'planted-stale-cache',
  find_program('../planted/stale_cache.py'),
  args: meson.project_build_root(),
  depends: memory_test,
  suite: ['memory', 'verbs', 'full'],
  timeout: 700,
)

beside_open_mpi = []
if is_variable('braid_preload')
  hooked = host_machine.cpu_family() == 'x86_64' ? ['--expect', 'munmap is hooked'] : []
  beside_open_mpi = [mpi_job.full_path(), mpi_preload, hooked, '--expect', 'fresh-pages passed']
  test(
    'memory-verbs-mpi',
    find_program(rigs / 'softroce'),
    args: ['--loss', '0', '--', beside_open_mpi, '--carried', 'verbs=2000000', '--', mpi_checks, 'fresh-pages'],
    depends: braid_provider,
    suite: ['memory', 'verbs', 'full'],
    is_parallel: false,
    timeout: 700,
  )
endif

if not efa_dep.found()
  subdir_done()
endif

foreach path : ['direct', 'verbs']
  test(
    'memory-efa-' + path,
    find_program('../efa/on-model'),
    args: [braid_tool, '65', '--', memory_test],
    env: {'BRAID_DEVICES': 'efa:efa_0+path=' + path},
    depends: efa_model_lib,
    suite: ['memory', 'efa'],
    timeout: 600,
  )
endforeach

if is_variable('braid_preload')
  test(
    'memory-efa-mpi',
    find_program('../efa/on-model'),
    args: [braid_tool, '65', '--', beside_open_mpi, '--carried', 'efa=2000000', '--', mpi_checks, 'fresh-pages'],
    env: {'BRAID_DEVICES': 'efa:efa_0'},
    depends: [efa_model_lib, braid_provider],
    suite: ['memory', 'efa'],
    is_parallel: false,
    timeout: 600,
  )
endif
