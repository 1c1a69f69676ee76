# Between them, the targets reach into every driver and the provider.
if not has_sanitizers or not dpdk_dep.found() or not efa_dep.found() or not libfabric_dep.found()
  subdir_done()
endif

# It has no counters: the fuzzer should explore the product, not its harness.
fuzz_harness = static_library(
  'fuzz-harness',
  'addresses.cpp',
  'devices.cpp',
  'forger.cpp',
  'frames.cpp',
  'machine.cpp',
  'main.cpp',
  'mock_platform.cpp',
  'packets.cpp',
  'probes.cpp',
  'settings.cpp',
  'setup.cpp',
  'shm.cpp',
  'statistics.cpp',
  'user.cpp',
  include_directories: internal_includes,
  dependencies: fmt_dep,
  override_options: ['optimization=1'],
  cpp_pch: pch,
)

# The linker keeps the first definition of a function: machine.cpp's, then the product's, then the harness's.
fuzz = custom_target(
  input: [fuzz_harness.extract_objects('machine.cpp'), sanitized['core'], sanitized['provider'], fuzz_harness],
  output: 'fuzz',
  command: [sanitized_link, '-fsanitize=fuzzer', '-Wl,--allow-multiple-definition'],
)

fuzz_runs = {
  'addresses': 20000,
  'devices': 10000,
  'frames': 10000,
  'packets': 3000,
  'probes': 2000,
  'settings': 10000,
  'shm': 2000,
  'statistics': 20000,
}
foreach target, runs : fuzz_runs
  test(
    'fuzz-' + target,
    find_program('run'),
    args: ['--program', fuzz, '--runs', runs.to_string(), target],
    suite: 'fuzz',
    timeout: 900,
  )
endforeach
